#include "data/face_data_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void FaceDataLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Gpu>(top);
}

INSTANTIATE_LAYER_GPU_FORWARD(FaceDataLayer);

}  // namespace caffe
