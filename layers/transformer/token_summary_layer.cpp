#include "transformer/token_summary_layer.hpp"

namespace caffe {

template <typename Dtype>
void TokenSummaryLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  const Blob<Dtype>& in = *bottom[0];
  RefuseInPlace(bottom, top);
  REQUIRE(in.num_axes() == 3 && in.shape(1) >= 2)
      << "its bottom must be samples x tokens x channels, with two tokens or more, but is "
      << in.shape_string();
  top[0]->Reshape({in.shape(0), 2 * in.shape(2)});
}

DEFINE_PORTABLE_LAYER(TokenSummary);

}  // namespace caffe
