#include "support/device.cuh"
#include "transformer/attention_layer.hpp"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(Attention);

}  // namespace caffe
