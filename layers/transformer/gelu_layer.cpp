#include "transformer/gelu_layer.hpp"

namespace caffe {

template <typename Dtype>
void GELULayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  REQUIRE(top[0] != bottom[0]) << "it cannot work in place; give its top another name";
  top[0]->ReshapeLike(*bottom[0]);
}

DEFINE_PORTABLE_LAYER(GELU);

}  // namespace caffe
