#include "transformer/layer_norm_layer.hpp"

namespace caffe {

template <typename Dtype>
void LayerNormLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  const LayerNormParameter& settings = this->layer_param_.layer_norm_param();
  REQUIRE(settings.epsilon() > 0) << "its epsilon must be above 0";
  RefuseInPlace(bottom, top);
  for (int i = this->blobs_.size(); settings.affine() && i < 2; ++i) {
    this->blobs_.emplace_back(new Blob<Dtype>(std::vector<int>{bottom[0]->shape(-1)}));
    caffe_set(bottom[0]->shape(-1), Dtype(i == 0), this->blobs_[i]->mutable_cpu_data());
  }
  this->param_propagate_down_.resize(this->blobs_.size(), true);
}

template <typename Dtype>
void LayerNormLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  const int channels = bottom[0]->shape(-1);
  for (const auto& blob : this->blobs_) {
    REQUIRE(blob->count() == channels)
        << "it has weights for " << blob->count() << " channels, but gets " << channels;
  }
  top[0]->ReshapeLike(*bottom[0]);
  moments_.Reshape({bottom[0]->count(0, bottom[0]->num_axes() - 1), 2});
}

DEFINE_PORTABLE_LAYER(LayerNorm);

}  // namespace caffe
