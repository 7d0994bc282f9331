#include "support/device.cuh"
#include "transformer/token_summary_layer.hpp"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(TokenSummary);

}  // namespace caffe
