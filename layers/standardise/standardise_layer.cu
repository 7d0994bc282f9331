#include "standardise/standardise_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void StandardiseLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  Apply<Gpu>(true, top[0]->shape(0), bottom[0]->gpu_data(), top[0]->mutable_gpu_data());
}

template <typename Dtype>
void StandardiseLayer<Dtype>::Backward_gpu(const Blobs& top, const std::vector<bool>& down,
                                           const Blobs& bottom) {
  if (down[0])
    Apply<Gpu>(false, top[0]->shape(0), top[0]->gpu_diff(), bottom[0]->mutable_gpu_diff());
}

INSTANTIATE_LAYER_GPU_FUNCS(StandardiseLayer);

}  // namespace caffe
