// Shifts and scales each feature by constants, y = (x - mean) * scale.
//
// The driver measures them on the training faces before pre-training, so that each feature gets
// mean 0 and variance 1, and they are saved with the model. The solver never moves them.
//
//   bottom[0]  N x ...  F features a sample
//   top[0]     the same; it may be the bottom
//   blobs[0]   2 x F    the means (0 at first), then the scales (1 at first)
#pragma once

#include "support/portable_layer.hpp"

namespace caffe {

// One item is one sample.
template <typename Dtype>
struct ShiftAndScale {
  int features;
  const Dtype* mean;   // F, or null
  const Dtype* scale;  // F
  const Dtype* in;     // N x F
  Dtype* out;          // N x F

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const size_t first = size_t(sample) * features;
    for (int i : team.Share(features)) {
      out[first + i] = (in[first + i] - (mean ? mean[i] : 0)) * scale[i];
    }
  }
};

template <typename Dtype>
class StandardiseLayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(Standardise);

 public:
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;

 private:
  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    Apply<Device>(true, top->shape(0), Device::Read(bottom), Device::Write(top));
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    if (!propagate_down) return;
    Apply<Device>(false, top->shape(0), Device::ReadDiff(top), Device::WriteDiff(bottom));
  }
  template <typename Device>
  void Apply(bool shift, int samples, const Dtype* in, Dtype* out) {
    const Dtype* constants = Device::Read(this->blobs_[0].get());
    const int features = this->blobs_[0]->shape(1);
    Device::ForEach(samples, ShiftAndScale<Dtype>{features, shift ? constants : nullptr,
                                                  constants + features, in, out});
  }
};

}  // namespace caffe
