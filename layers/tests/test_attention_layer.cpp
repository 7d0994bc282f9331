#include "caffe/test/test_gradient_check_util.hpp"
#include "tests/support.hpp"
#include "transformer/attention_layer.hpp"

namespace caffe {

template <typename Device>
using AttentionTest = DeviceTest<Device>;
TYPED_TEST_SUITE(AttentionTest, Devices);

TYPED_TEST(AttentionTest, WeighsEachHeadsValuesByItsScores) {
  using Dtype = typename TypeParam::Dtype;
  constexpr int kTokens = 35, kSize = 3, kWidth = 2 * kSize;
  AttentionLayer<Dtype> layer(Parse<LayerParameter>("attention_param { heads: 2 }"));
  Blob<Dtype> in(std::vector<int>{2, kTokens, 3 * kWidth}), out;
  FillUniform(-2, 2, &in);
  in.mutable_cpu_data()[0] = 300;  // Scores that would overflow.
  layer.SetUp({&in}, {&out});
  layer.Forward({&in}, {&out});
  std::vector<double> expected;
  for (int i = 0; i < out.count(); ++i) {
    const int sample = i / kWidth / kTokens, query = i / kWidth % kTokens, channel = i % kWidth;
    long double sum = 0, total = 0;
    for (int key = 0; key < kTokens; ++key) {
      long double score = 0;
      for (int c = channel / kSize * kSize, end = c + kSize; c < end; ++c) {
        score += in.data_at({sample, query, c}) * in.data_at({sample, key, kWidth + c});
      }
      const long double weight = std::exp(score / std::sqrt(kSize));
      sum += weight * in.data_at({sample, key, 2 * kWidth + channel}), total += weight;
    }
    expected.push_back(sum / total);
  }
  ExpectClose(Values(out), expected, 1e-4);
  in.Reshape({2, 5, 9});
  EXPECT_REFUSED(layer.Reshape({&in}, {&out}), "3 x 2 heads");
}

TYPED_TEST(AttentionTest, Gradient) {
  using Dtype = typename TypeParam::Dtype;
  AttentionLayer<Dtype> layer(Parse<LayerParameter>("attention_param { heads: 2 }"));
  Blob<Dtype> in(std::vector<int>{2, 3, 12}), out;
  FillUniform(-1.5, 1.5, &in);
  GradientChecker<Dtype>(1e-2, 1e-3).CheckGradient(&layer, {&in}, {&out});
}

}  // namespace caffe
