#include "forest/forest_prediction_layer.hpp"
#include "support/device.cuh"

namespace caffe {

DEFINE_PORTABLE_LAYER_ON_GPU(ForestPrediction);

}  // namespace caffe
