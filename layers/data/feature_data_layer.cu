#include "data/feature_data_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void FeatureDataLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Gpu>(top);
}

INSTANTIATE_LAYER_GPU_FORWARD(FeatureDataLayer);

}  // namespace caffe
