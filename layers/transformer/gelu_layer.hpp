// The Gaussian error linear unit (Hendrycks and Gimpel, 2016), in one of two forms:
//
//   EXACT  y = x Phi(x), where Phi is the standard normal distribution function
//   QUICK  y = x sigmoid(1.702 x), with which OpenAI trained CLIP
//
//   bottom[0]  any shape
//   top[0]     the same; it may not be the bottom
#pragma once

#include "support/portable_layer.hpp"
#include "transformer/gelu_math.hpp"

namespace caffe {

// One item is one run of values.
template <typename Dtype, bool kQuick>
struct GeluRuns {
  static constexpr int kRun = 1024;
  int count;
  const Dtype* in;
  const Dtype* out_diff;  // Null in the forward pass.
  Dtype* result;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int run) const {
    const int first = run * kRun, length = count - first < kRun ? count - first : kRun;
    const Dtype* const x = in + first;
    if (out_diff) {
      for (int i : team.Share(length))
        result[first + i] = out_diff[first + i] * GeluSlope<kQuick>(x[i]);
    } else {
      for (int i : team.Share(length)) result[first + i] = x[i] * GeluGate<kQuick>(x[i]);
    }
  }
};

template <typename Dtype>
class GELULayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(GELU);

 private:
  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    Apply<Device>(bottom, nullptr, Device::Write(top));
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    if (propagate_down) Apply<Device>(bottom, Device::ReadDiff(top), Device::WriteDiff(bottom));
  }
  template <typename Device>
  void Apply(const Blob<Dtype>* bottom, const Dtype* out_diff, Dtype* result) {
    const int count = bottom->count(), runs = (count - 1) / GeluRuns<Dtype, true>::kRun + 1;
    if (this->layer_param_.gelu_param().form() == GELUParameter::QUICK) {
      Device::ForEach(runs, GeluRuns<Dtype, true>{count, Device::Read(bottom), out_diff, result});
    } else {
      Device::ForEach(runs, GeluRuns<Dtype, false>{count, Device::Read(bottom), out_diff, result});
    }
  }
};

}  // namespace caffe
