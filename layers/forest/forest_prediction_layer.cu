#include "forest/forest_prediction_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void ForestPredictionLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Gpu>(bottom, top);
}

template <typename Dtype>
void ForestPredictionLayer<Dtype>::Backward_gpu(const Blobs& top, const std::vector<bool>& down,
                                                const Blobs& bottom) {
  if (down[0]) BackwardOn<Gpu>(top, bottom);
}

INSTANTIATE_LAYER_GPU_FUNCS(ForestPredictionLayer);

}  // namespace caffe
