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

TYPED_TEST(ForestPredictionTest, VarianceSurvivesLargeLabels) {
  ForestNet<typename TypeParam::Dtype> net({1, 1, 1, 2}, "");
  Assign({0}, net.blob("features"));
  Assign({9999, 10001, 1, 1}, net.leaves());
  net.Forward();
  ExpectClose(Values(*net.blob("variance")), {2}, 1e-4);
}

}  // namespace caffe
