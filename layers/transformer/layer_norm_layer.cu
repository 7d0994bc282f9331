#include "support/device.cuh"
#include "transformer/layer_norm_layer.hpp"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(LayerNorm);

}  // namespace caffe
