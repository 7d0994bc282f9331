#include "forest/forest_routing_layer.hpp"

#include <algorithm>
#include <numeric>

#include "support/random.hpp"

namespace caffe {

template <typename Dtype>
void ForestRoutingLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  const ForestParameter& forest = this->layer_param_.forest_param();
  REQUIRE(forest.trees() >= 1 && forest.trees() <= 1 << 16) << "trees must be 1 to 65536";
  // Indices are stored as floats, which count exactly up to 2^24.
  REQUIRE(forest.depth() >= 2 && forest.depth() <= 24) << "depth must be 2 to 24";
  trees_ = forest.trees();
  leaves_ = 1 << (forest.depth() - 1);
  const int feature_count = bottom[0]->count(1);
  REQUIRE(feature_count >= leaves_ - 1)
      << "a tree of depth " << forest.depth() << " has " << leaves_ - 1 << " split nodes, but its "
      << "bottom has " << feature_count << " features; give the layer below a num_output of at "
      << "least " << leaves_ - 1;
  HideFromSolver(2, &this->layer_param_);
  if (!this->blobs_.empty()) return;

  this->blobs_.emplace_back(new Blob<Dtype>({trees_, leaves_ - 1}));
  this->blobs_.emplace_back(new Blob<Dtype>({2, trees_, leaves_}));
  DrawFeatures(feature_count);
  caffe_set(trees_ * leaves_, Dtype(1), this->blobs_[1]->mutable_cpu_data() + trees_ * leaves_);
}

template <typename Dtype>
void ForestRoutingLayer<Dtype>::DrawFeatures(int feature_count) {
  rng_t random = SeededRandom(this->layer_param_.forest_param());
  std::vector<int> features(feature_count);
  std::iota(features.begin(), features.end(), 0);
  Dtype* index = this->blobs_[0]->mutable_cpu_data();
  for (int t = 0; t < trees_; ++t) {
    caffe::shuffle(features.begin(), features.end(), &random);
    index = std::copy_n(features.begin(), leaves_ - 1, index);
  }
}

template <typename Dtype>
void ForestRoutingLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  // Loaded weights can bring indices that were drawn for a wider bottom.
  const Dtype* index = this->blobs_[0]->cpu_data();
  const int feature_count = bottom[0]->count(1);
  for (int node = 0; node < this->blobs_[0]->count(); ++node) {
    REQUIRE(index[node] >= 0 && index[node] < feature_count)
        << "ForestRouting's stored trees use feature " << index[node]
        << ", but its bottom has only " << feature_count << "; rename the layer to draw new trees";
  }
  const int samples = bottom[0]->shape(0);
  branch_.Reshape({samples, trees_, 2 * (leaves_ - 1)});
  by_node_.ReshapeLike(branch_);
  top[0]->Reshape({samples, trees_, leaves_});
  top[1]->ReshapeLike(*this->blobs_[1]);
  top[1]->ShareData(*this->blobs_[1]);
}

DEFINE_PORTABLE_LAYER(ForestRouting);

}  // namespace caffe
