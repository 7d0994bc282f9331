#pragma once

#include "caffe/proto/caffe.pb.h"

namespace caffe {

// Keeps the solver away from a layer's first `blobs` blobs, whatever the prototxt says.
inline void HideFromSolver(int blobs, LayerParameter* layer) {
  while (layer->param_size() < blobs) layer->add_param();
  for (ParamSpec& spec : *layer->mutable_param()) {
    spec.set_lr_mult(0);
    spec.set_decay_mult(0);
  }
}

}  // namespace caffe
