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

template <typename Dtype>
void StandardiseLayer<Dtype>::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  Apply<Cpu>(true, top[0]->shape(0), bottom[0]->cpu_data(), top[0]->mutable_cpu_data());
}

template <typename Dtype>
void StandardiseLayer<Dtype>::Backward_cpu(const Blobs& top, const std::vector<bool>& down,
                                           const Blobs& bottom) {
  if (down[0])
    Apply<Cpu>(false, top[0]->shape(0), top[0]->cpu_diff(), bottom[0]->mutable_cpu_diff());
}

#ifdef CPU_ONLY
STUB_GPU(StandardiseLayer);
#endif

INSTANTIATE_CLASS(StandardiseLayer);
REGISTER_LAYER_CLASS(Standardise);

}  // namespace caffe
