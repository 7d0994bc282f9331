// What a head reads of a transformer's tokens x_0 to x_(T-1): the class token, and the others'
// mean.
//
//   y = [x_0, (x_1 + ... + x_(T-1)) / (T - 1)]
//
//   bottom[0]  N x T x C, with T at least 2
//   top[0]     N x 2C
#pragma once

#include "support/portable_layer.hpp"

namespace caffe {

// One item is one sample.
template <typename Dtype>
struct SummariseTokens {
  int tokens, channels;
  const Dtype* in;
  Dtype* out;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const Dtype* x = in + size_t(sample) * tokens * channels;
    Dtype *const first = out + size_t(sample) * 2 * channels, *const mean = first + channels;
    for (int c : team.Share(channels)) first[c] = x[c], mean[c] = 0;
    for (int t = 1; t < tokens; ++t) {
      x += channels;
      for (int c : team.Share(channels)) mean[c] += x[c];
    }
    for (int c : team.Share(channels)) mean[c] /= tokens - 1;
  }
};

// One item is one token of one sample.
template <typename Dtype>
struct SpreadSummaryDiff {
  int tokens, channels;
  const Dtype* out_diff;
  Dtype* in_diff;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    const bool is_class = row % tokens == 0;
    const Dtype* const dy = out_diff + (size_t(row / tokens) * 2 + !is_class) * channels;
    const Dtype share = is_class ? 1 : Dtype(1) / (tokens - 1);
    for (int c : team.Share(channels)) in_diff[size_t(row) * channels + c] = share * dy[c];
  }
};

template <typename Dtype>
class TokenSummaryLayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(TokenSummary);

 private:
  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    Device::ForEach(top->shape(0),
                    SummariseTokens<Dtype>{bottom->shape(1), bottom->shape(2), Device::Read(bottom),
                                           Device::Write(top)});
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    if (!propagate_down) return;
    Device::ForEach(bottom->count(0, 2),
                    SpreadSummaryDiff<Dtype>{bottom->shape(1), bottom->shape(2),
                                             Device::ReadDiff(top), Device::WriteDiff(bottom)});
  }
};

}  // namespace caffe
