#include "support/device.cuh"
#include "transformer/tokens_layer.hpp"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(Tokens);

}  // namespace caffe
