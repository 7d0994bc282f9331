#include "forest/capped_likelihood_loss_layer.hpp"
#include "support/device.cuh"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(CappedLikelihoodLoss);

}  // namespace caffe
