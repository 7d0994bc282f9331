#include "standardise/standardise_layer.hpp"
#include "support/device.cuh"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(Standardise);

}  // namespace caffe
