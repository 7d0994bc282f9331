#include "caffe/test/test_gradient_check_util.hpp"
#include "tests/support.hpp"
#include "transformer/token_summary_layer.hpp"

namespace caffe {

template <typename Device>
using TokenSummaryTest = DeviceTest<Device>;
TYPED_TEST_SUITE(TokenSummaryTest, Devices);

TYPED_TEST(TokenSummaryTest, GivesTheClassTokenAndTheOthersMean) {
  using Dtype = typename TypeParam::Dtype;
  TokenSummaryLayer<Dtype> layer{LayerParameter()};
  Blob<Dtype> in(std::vector<int>{2, 3, 2}), out;
  Assign({1, 2, 3, 4, 5, 8, -1, -2, 0, 0, 2, 4}, &in);
  layer.SetUp({&in}, {&out});
  layer.Forward({&in}, {&out});
  EXPECT_EQ(Values(out), std::vector<double>({1, 2, 4, 6, -1, -2, 1, 2}));
  GradientChecker<Dtype>(1e-2, 1e-3).CheckGradientExhaustive(&layer, {&in}, {&out});
  in.Reshape({2, 1, 2});
  EXPECT_REFUSED(layer.Reshape({&in}, {&out}), "two tokens or more");
}

}  // namespace caffe
