#include "support/device.cuh"
#include "transformer/gelu_layer.hpp"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(GELU);

}  // namespace caffe
