#include "caffe/test/test_gradient_check_util.hpp"
#include "tests/support.hpp"
#include "transformer/gelu_layer.hpp"

namespace caffe {

template <typename Device>
using GELUTest = DeviceTest<Device>;
TYPED_TEST_SUITE(GELUTest, Devices);

TYPED_TEST(GELUTest, FollowsItsFormulaEvenFarFromZero) {
  using Dtype = typename TypeParam::Dtype;
  Blob<Dtype> in(std::vector<int>{3, 701}), out;
  FillUniform(-6, 6, &in);
  in.mutable_cpu_data()[0] = -500, in.mutable_cpu_data()[1] = 500;
  for (const string form : {"EXACT", "QUICK"}) {
    GELULayer<Dtype> layer(Parse<LayerParameter>("gelu_param { form: " + form + " }"));
    layer.SetUp({&in}, {&out});
    layer.Forward({&in}, {&out});
    std::vector<double> expected = Values(in);
    for (double& x : expected)
      x *= form == "QUICK" ? 1 / (1 + std::exp(-1.702 * x)) : (1 + std::erf(x / std::sqrt(2.))) / 2;
    ExpectClose(Values(out), expected, sizeof(Dtype) == 4 ? 1e-6 : 1e-14);
    EXPECT_REFUSED(layer.Reshape({&in}, {&in}), "in place");
  }
}

TYPED_TEST(GELUTest, Gradient) {
  using Dtype = typename TypeParam::Dtype;
  Blob<Dtype> in(std::vector<int>{2, 20}), out;
  FillUniform(-4, 4, &in);
  for (const string form : {"EXACT", "QUICK"}) {
    GELULayer<Dtype> layer(Parse<LayerParameter>("gelu_param { form: " + form + " }"));
    GradientChecker<Dtype>(1e-2, 1e-3).CheckGradientEltwise(&layer, {&in}, {&out});
  }
}

}  // namespace caffe
