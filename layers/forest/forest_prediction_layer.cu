#include "forest/forest_prediction_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void ForestPredictionLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Gpu>(bottom, top);
}

INSTANTIATE_LAYER_GPU_FORWARD(ForestPredictionLayer);

}  // namespace caffe
