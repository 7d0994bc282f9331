#include "forest/capped_likelihood_loss_layer.hpp"
#include "support/device.cuh"

namespace caffe {

template <typename Dtype>
void CappedLikelihoodLossLayer<Dtype>::Forward_gpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Gpu>(bottom, top);
}

template <typename Dtype>
void CappedLikelihoodLossLayer<Dtype>::Backward_gpu(const Blobs& top, const std::vector<bool>& down,
                                                    const Blobs& bottom) {
  if (down[0]) BackwardOn<Gpu>(top, bottom);
}

INSTANTIATE_LAYER_GPU_FUNCS(CappedLikelihoodLossLayer);

}  // namespace caffe
