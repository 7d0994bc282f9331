#include "transformer/attention_layer.hpp"

namespace caffe {

template <typename Dtype>
void AttentionLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  const Blob<Dtype>& in = *bottom[0];
  const int64_t heads = this->layer_param_.attention_param().heads();
  RefuseInPlace(bottom, top);
  REQUIRE(in.num_axes() == 3 && in.count() && heads && in.shape(2) % (3 * heads) == 0)
      << "its bottom must be samples x tokens x a multiple of 3 x " << heads << " heads, but is "
      << in.shape_string();
  depth_ = in.shape(2) / (3 * heads);
  weights_.Reshape({in.shape(0), int(heads), in.shape(1), in.shape(1)});
  top[0]->Reshape({in.shape(0), in.shape(1), width()});
}

DEFINE_PORTABLE_LAYER(Attention);

}  // namespace caffe
