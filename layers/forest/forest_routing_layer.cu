#include "forest/forest_routing_layer.hpp"
#include "support/device.cuh"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(ForestRouting);

}  // namespace caffe
