#include "transformer/gelu_layer.hpp"

namespace caffe {

template <typename Dtype>
void GELULayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  RefuseInPlace(bottom, top);
  top[0]->ReshapeLike(*bottom[0]);
}

DEFINE_PORTABLE_LAYER(GELU);

}  // namespace caffe
