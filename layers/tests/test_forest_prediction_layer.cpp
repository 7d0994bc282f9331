#include "caffe/test/test_gradient_check_util.hpp"
#include "forest/forest_prediction_layer.hpp"
#include "tests/forest_net.hpp"

namespace caffe {

template <typename Device>
using ForestPredictionTest = DeviceTest<Device>;
TYPED_TEST_SUITE(ForestPredictionTest, Devices);

TYPED_TEST(ForestPredictionTest, MomentsAreThoseOfTheDensity) {
  // One face, with labels on a grid: the likelihoods trace its predicted density.
  constexpr int kPoints = 400, kFeatures = 15;
  ForestNet<typename TypeParam::Dtype> net({kPoints, kFeatures, 3, 5}, "");
  auto* features = net.blob("features")->mutable_cpu_data();
  for (int i = 0; i < kPoints * kFeatures; ++i) features[i] = features[i % kFeatures];
  for (int i = 0; i < kPoints; ++i) net.blob("label")->mutable_cpu_data()[i] = 0.5 * i - 60;
  net.Forward();
  const double mean = net.blob("mean")->cpu_data()[0];
  double total = 0, offset = 0, variance = 0, entropy = 0;
  for (int i = 0; i < kPoints; ++i) {
    const double log_density = net.blob("log_likelihood")->cpu_data()[i];
    const double mass = 0.5 * std::exp(log_density), error = 0.5 * i - 60 - mean;
    total += mass;
    offset += mass * error;
    variance += mass * error * error;
    entropy -= mass * log_density;
  }
  ExpectClose({total, offset, variance}, {1, 0, net.blob("variance")->cpu_data()[0]}, 1e-4);
  EXPECT_LE(net.blob("entropy")->cpu_data()[0], entropy);  // It is a lower bound.
}

TYPED_TEST(ForestPredictionTest, AQuantileHasItsShareBelowIt) {
  using Dtype = typename TypeParam::Dtype;
  ForestNet<Dtype> net({5, 15, 3, 5}, "");
  net.Forward();
  const std::vector<double> log_reach = Values(*net.blob("routing")),
                            leaves = Values(*net.leaves());
  for (const double share : {0.05, 0.5, 0.9}) {
    LayerParameter param;
    param.mutable_forest_prediction_param()->set_quantile(share);
    Blob<Dtype> quantile;
    ForestPredictionLayer<Dtype> layer(param);
    layer.SetUp({net.blob("routing"), net.leaves()}, {&quantile});
    layer.Forward({net.blob("routing"), net.leaves()}, {&quantile});
    for (int i = 0; i < 5; ++i) {
      double below = 0;
      for (int leaf = 0; leaf < 48; ++leaf) {
        const double offset = quantile.cpu_data()[i] - leaves[leaf];
        below += std::exp(log_reach[i * 48 + leaf]) / 3 *
                 (1 + std::erf(offset / std::sqrt(2 * leaves[48 + leaf]))) / 2;
      }
      EXPECT_NEAR(below, share, 1e-5);
    }
  }
}

TYPED_TEST(ForestPredictionTest, GradientOfEveryTop) {
  using Dtype = typename TypeParam::Dtype;
  for (const string settings : {"", "forest_prediction_param { quantile: 0.4 }"}) {
    ForestNet<Dtype> net({2, 3, 2, 3}, "");
    FillUniform(-1, 1, net.blob("features"));
    FillUniform(1, 3, net.leaves());
    FillUniform(1, 3, net.blob("label"));
    net.Forward();
    ForestPredictionLayer<Dtype> layer(Parse<LayerParameter>(settings));
    Blob<Dtype> first, variance, entropy, log_likelihood;
    GradientChecker<Dtype>(1e-2, 1e-3)
        .CheckGradientExhaustive(&layer, {net.blob("routing"), net.leaves(), net.blob("label")},
                                 {&first, &variance, &entropy, &log_likelihood}, 0);
  }
}

TYPED_TEST(ForestPredictionTest, GradientIsOfTheLeavesBeforeTheirUpdate) {
  std::vector<double> found[2];
  for (const int batches : {0, 1}) {
    Caffe::set_random_seed(3);
    ForestNet<typename TypeParam::Dtype> net({40, 7, 2, 4},
                                             "leaf_update_batches: " + std::to_string(batches));
    const std::vector<double> before = Values(*net.leaves());
    net.Forward();
    EXPECT_EQ(Values(*net.leaves()) != before, batches == 1);
    net.blob("loss")->mutable_cpu_diff()[0] = 0;
    for (const char* top : {"mean", "variance"}) net.blob(top)->mutable_cpu_diff()[5] = 1;
    net.Backward();
    found[batches] = Diffs(*net.blob("features"));
  }
  EXPECT_NE(found[0][5 * 7], 0);
  EXPECT_EQ(found[0], found[1]);
}

TYPED_TEST(ForestPredictionTest, VarianceSurvivesLargeLabels) {
  ForestNet<typename TypeParam::Dtype> net({1, 1, 1, 2}, "");
  Assign({0}, net.blob("features"));
  Assign({9999, 10001, 1, 1}, net.leaves());
  net.Forward();
  ExpectClose(Values(*net.blob("variance")), {2}, 1e-4);
}

}  // namespace caffe
