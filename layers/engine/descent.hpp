// Caffe's SGD with momentum and L2 decay, for one value, on any device.
#pragma once

#include "support/portable.hpp"

namespace caffe {

struct Descent {
  float rate, momentum, decay, gradient_scale;

  HOST_DEVICE void Apply(float gradient, float& weight, float& history) const {
    history = momentum * history + rate * (gradient_scale * gradient + decay * weight);
    weight -= history;
  }
};

}  // namespace caffe
