#include "caffe/test/test_gradient_check_util.hpp"
#include "tests/support.hpp"
#include "transformer/layer_norm_layer.hpp"

namespace caffe {

template <typename Device>
using LayerNormTest = DeviceTest<Device>;
TYPED_TEST_SUITE(LayerNormTest, Devices);

TYPED_TEST(LayerNormTest, NormalisesEachRowWhateverItsMean) {
  using Dtype = typename TypeParam::Dtype;
  LayerNormLayer<Dtype> layer(Parse<LayerParameter>("layer_norm_param { epsilon: 3 }"));
  Blob<Dtype> in(std::vector<int>{1, 2, 2}), out;
  Assign({1, 3, 10001, 9999}, &in);
  layer.SetUp({&in}, {&out});
  layer.Forward({&in}, {&out});
  ExpectClose(Values(out), {-0.5, 0.5, 0.5, -0.5}, 1e-6);
  Assign({2, 4}, layer.blobs()[0].get());
  Assign({10, 20}, layer.blobs()[1].get());
  layer.Forward({&in}, {&out});
  ExpectClose(Values(out), {9, 22, 11, 18}, 1e-6);
  in.Reshape({1, 3});
  EXPECT_REFUSED(layer.Reshape({&in}, {&out}), "weights for 2 channels");
}

TYPED_TEST(LayerNormTest, Gradient) {
  using Dtype = typename TypeParam::Dtype;
  Blob<Dtype> in(std::vector<int>{2, 1, 7}), out;
  FillUniform(-2, 3, &in);
  for (const string affine : {"true", "false"}) {
    LayerNormLayer<Dtype> layer(
        Parse<LayerParameter>("layer_norm_param { affine: " + affine + " }"));
    layer.SetUp({&in}, {&out});
    EXPECT_EQ(layer.blobs().size(), affine == "true" ? 2 : 0);
    for (const auto& blob : layer.blobs()) FillUniform(-2, 2, blob.get());
    GradientChecker<Dtype>(1e-2, 1e-3).CheckGradientExhaustive(&layer, {&in}, {&out});
  }
}

}  // namespace caffe
