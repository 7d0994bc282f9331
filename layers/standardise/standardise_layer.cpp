#include "standardise/standardise_layer.hpp"

#include <algorithm>

#include "support/unlearned.hpp"

namespace caffe {

template <typename Dtype>
void StandardiseLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  HideFromSolver(1, &this->layer_param_);
  if (!this->blobs_.empty()) return;
  const int features = bottom[0]->count(1);
  this->blobs_.emplace_back(new Blob<Dtype>(std::vector<int>{2, features}));
  std::fill_n(this->blobs_[0]->mutable_cpu_data() + features, features, 1);
}

template <typename Dtype>
void StandardiseLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  REQUIRE(this->blobs_[0]->shape() == std::vector<int>({2, bottom[0]->count(1)}))
      << "it has constants for another number of features than " << bottom[0]->count(1);
  top[0]->ReshapeLike(*bottom[0]);
}

DEFINE_PORTABLE_LAYER(Standardise);

}  // namespace caffe
