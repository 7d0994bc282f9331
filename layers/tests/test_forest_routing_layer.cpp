#include <set>

#include "caffe/test/test_gradient_check_util.hpp"
#include "forest/forest_routing_layer.hpp"
#include "tests/forest_net.hpp"

namespace caffe {

template <typename Device>
using ForestRoutingTest = DeviceTest<Device>;
TYPED_TEST_SUITE(ForestRoutingTest, Devices);

// Caffe's checker also perturbs a layer's blobs, which here are indices; so it sees none.
template <typename Dtype>
class RoutingWithoutBlobs : public Layer<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit RoutingWithoutBlobs(const LayerParameter& param) : Layer<Dtype>(param), inner_(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override {
    inner_.SetUp(bottom, {top[0], &leaves_});
  }
  void Reshape(const Blobs&, const Blobs&) override {}
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    inner_.Forward(bottom, {top[0], &leaves_});
  }
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override {
    inner_.Backward({top[0], &leaves_}, down, bottom);
  }

 private:
  ForestRoutingLayer<Dtype> inner_;
  Blob<Dtype> leaves_;
};

TYPED_TEST(ForestRoutingTest, GradientWithSharedFeatures) {
  using Dtype = typename TypeParam::Dtype;
  // Three trees take 7 of 8 features each.
  RoutingWithoutBlobs<Dtype> layer(Parse<LayerParameter>("forest_param { trees: 3 depth: 4 }"));
  Blob<Dtype> features({2, 8}), routing;
  FillUniform(-2, 2, &features);
  GradientChecker<Dtype>(1e-2, 1e-3).CheckGradientExhaustive(&layer, {&features}, {&routing});
}

TYPED_TEST(ForestRoutingTest, EachTreeSharesOutOneSample) {
  for (int depth = 2; depth <= 9; ++depth) {
    const int leaves = 1 << (depth - 1);
    ForestNet<typename TypeParam::Dtype> net({3, leaves, 11 - depth, depth}, "");
    FillUniform(-80, 80, net.blob("features"));
    net.Forward();
    const std::vector<double> routing = Values(*net.blob("routing"));
    for (size_t first = 0; first < routing.size(); first += leaves) {
      double total = 0;
      for (int l = 0; l < leaves; ++l) total += std::exp(routing[first + l]);
      EXPECT_NEAR(total, 1, 1e-5);
    }
  }
}

TYPED_TEST(ForestRoutingTest, DrawIsSeededDistinctAndSaved) {
  using Dtype = typename TypeParam::Dtype;
  const auto draw = [](int seed) {
    Caffe::set_random_seed(seed);
    return std::make_unique<ForestNet<Dtype>>(ForestSize{1, 40, 2, 6}, "");
  };
  const auto first = draw(1), other = draw(2);
  const std::vector<double> index = Values(*first->index());
  EXPECT_EQ(index, Values(*draw(1)->index()));
  EXPECT_NE(index, Values(*other->index()));
  EXPECT_EQ(std::set<double>(index.begin(), index.begin() + 31).size(), 31);
  NetParameter saved;
  first->ToProto(&saved);
  other->CopyTrainedLayersFrom(saved);
  EXPECT_EQ(index, Values(*other->index()));
}

TYPED_TEST(ForestRoutingTest, RefusesTooFewFeatures) {
  using Forest = ForestNet<typename TypeParam::Dtype>;
  EXPECT_REFUSED(Forest({1, 30, 5, 6}, ""), "num_output of at least 31");
  Forest net({1, 31, 5, 6}, "");
  net.index()->mutable_cpu_data()[7] = 31;
  EXPECT_REFUSED(net.Forward(), "feature 31");
}

}  // namespace caffe
