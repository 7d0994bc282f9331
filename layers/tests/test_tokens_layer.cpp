#include "caffe/test/test_gradient_check_util.hpp"
#include "tests/support.hpp"
#include "transformer/tokens_layer.hpp"

namespace caffe {

template <typename Device>
using TokensTest = DeviceTest<Device>;
TYPED_TEST_SUITE(TokensTest, Devices);

TYPED_TEST(TokensTest, PutsTheClassTokenFirstAndAddsPositions) {
  using Dtype = typename TypeParam::Dtype;
  TokensLayer<Dtype> layer(Parse<LayerParameter>("tokens_param { grid: 2 }"));
  Blob<Dtype> in(1, 2, 2, 2), out;
  Assign({1, 2, 3, 4, 5, 6, 7, 8}, &in);
  layer.SetUp({&in}, {&out});
  Assign({-1, -2}, layer.blobs()[0].get());
  Assign({0, 10, 20, 30, 40, 50, 60, 70, 80, 90}, layer.blobs()[1].get());
  layer.Forward({&in}, {&out});
  EXPECT_EQ(Values(out), std::vector<double>({-1, 8, 21, 35, 42, 56, 63, 77, 84, 98}));
  // One row of two patches: each gets the mean of the positions in its column.
  in.Reshape(1, 2, 1, 2);
  layer.Forward({&in}, {&out});
  ExpectClose(Values(out), {-1, 8, 41, 53, 62, 74}, 1e-6);
}

TYPED_TEST(TokensTest, GradientWithResizedPositions) {
  using Dtype = typename TypeParam::Dtype;
  TokensLayer<Dtype> layer(Parse<LayerParameter>("tokens_param { grid: 2 }"));
  Blob<Dtype> in(2, 2, 1, 3), out;
  FillUniform(-1, 1, &in);
  layer.SetUp({&in}, {&out});
  for (const auto& blob : layer.blobs()) FillUniform(-1, 1, blob.get());
  GradientChecker<Dtype>(1e-2, 1e-3).CheckGradient(&layer, {&in}, {&out});
}

}  // namespace caffe
