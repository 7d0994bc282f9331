// Threaded stand-ins, in Caffe's own layout, for the layers between a residual net's convolutions.
#pragma once

#include "caffe/layer.hpp"

namespace caffe {

// Null for other layers than BatchNorm, ReLU and max Pooling.
shared_ptr<Layer<float>> MakeThreadedLayer(const LayerParameter& param);

}  // namespace caffe
