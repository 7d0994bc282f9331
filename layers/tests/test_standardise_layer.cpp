#include "standardise/standardise_layer.hpp"
#include "tests/support.hpp"

namespace caffe {

template <typename Device>
using StandardiseTest = DeviceTest<Device>;
TYPED_TEST_SUITE(StandardiseTest, Devices);

TYPED_TEST(StandardiseTest, ShiftsAndScalesEachFeatureAndItsGradient) {
  using Dtype = typename TypeParam::Dtype;
  StandardiseLayer<Dtype> layer{LayerParameter()};
  Blob<Dtype> in(std::vector<int>{2, 1, 2}), out;
  Assign({1, 2, 3, 4}, &in);
  layer.SetUp({&in}, {&out});
  layer.Forward({&in}, {&out});
  EXPECT_EQ(Values(out), Values(in));
  Assign({2, 3, 10, 0.5}, layer.blobs()[0].get());
  layer.Forward({&in}, {&out});
  EXPECT_EQ(Values(out), std::vector<double>({-10, -0.5, 10, 0.5}));
  std::copy_n(in.cpu_data(), 4, out.mutable_cpu_diff());
  layer.Backward({&out}, {true}, {&in});
  EXPECT_EQ(Diffs(in), std::vector<double>({10, 1, 30, 2}));
  EXPECT_EQ(layer.layer_param().param(0).lr_mult(), 0);
  in.Reshape({2, 3});
  EXPECT_REFUSED(layer.Reshape({&in}, {&out}), "another number of features");
}

}  // namespace caffe
