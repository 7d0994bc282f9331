// Layer normalisation (Ba, Kiros and Hinton, 2016) over the last axis:
//
//   y = (x - mean(x)) / sqrt(var(x) + epsilon) * gain + shift
//
//   bottom[0]  ... x C
//   top[0]     the same; it may not be the bottom
//   blobs[0]   C  the gain (1 at first); with `affine: false` there is neither blob
//   blobs[1]   C  the shift (0 at first)
#pragma once

#include <cmath>

#include "support/portable_layer.hpp"

namespace caffe {

// One item is one row.
template <typename Dtype>
struct NormaliseRows {
  int channels;
  Dtype epsilon;
  const Dtype *gain, *shift;  // C, or null
  const Dtype* in;
  Dtype* out;
  Dtype* moments;  // Each row's mean, and one over its deviation.

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    const Dtype* const x = in + size_t(row) * channels;
    Dtype* const y = out + size_t(row) * channels;
    Dtype sum = 0, squares = 0;
    for (int c : team.Share(channels)) sum += x[c];
    const Dtype mean = team.Sum(sum) / channels;
    for (int c : team.Share(channels)) squares += (x[c] - mean) * (x[c] - mean);
    const Dtype scale = 1 / std::sqrt(team.Sum(squares) / channels + epsilon);
    if (gain) {
      for (int c : team.Share(channels)) y[c] = (x[c] - mean) * scale * gain[c] + shift[c];
    } else {
      for (int c : team.Share(channels)) y[c] = (x[c] - mean) * scale;
    }
    if (team.leads()) moments[2 * row] = mean, moments[2 * row + 1] = scale;
  }
};

// One item is one row. With z the normalised row and g = gain * dy, it is
// dx = (g - mean(g) - z mean(g z)) / deviation.
template <typename Dtype>
struct NormalisedRowDiffs {
  int channels;
  const Dtype *gain, *moments, *in, *out_diff;
  Dtype* in_diff;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    const size_t first = size_t(row) * channels;
    const Dtype *const x = in + first, *const dy = out_diff + first;
    const Dtype mean = moments[2 * row], scale = moments[2 * row + 1];
    Dtype* const dx = in_diff + first;
    Dtype sum = 0, along = 0;
    for (int c : team.Share(channels)) dx[c] = gain ? gain[c] * dy[c] : dy[c];
    for (int c : team.Share(channels)) sum += dx[c], along += dx[c] * (x[c] - mean);
    sum = team.Sum(sum) / channels, along = team.Sum(along) * scale * scale / channels;
    for (int c : team.Share(channels)) dx[c] = (dx[c] - sum - (x[c] - mean) * along) * scale;
  }
};

// One item is one slice of the channels.
template <typename Dtype>
struct GainAndShiftDiffs {
  static constexpr int kSlice = 128;
  int rows, channels;
  const Dtype *moments, *in, *out_diff;
  Dtype *gain_diff, *shift_diff;  // Either may be null.

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int slice) const {
    const int first = slice * kSlice, count = channels - first < kSlice ? channels - first : kSlice;
    for (size_t row = 0; row < rows; ++row) {
      const Dtype *const x = in + row * channels + first, *const dy =
                                                              out_diff + row * channels + first;
      const Dtype mean = moments[2 * row], scale = moments[2 * row + 1];
      for (int c : team.Share(gain_diff ? count : 0))
        gain_diff[first + c] += dy[c] * (x[c] - mean) * scale;
      for (int c : team.Share(shift_diff ? count : 0)) shift_diff[first + c] += dy[c];
    }
  }
};

template <typename Dtype>
class LayerNormLayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(LayerNorm);

 public:
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;

 private:
  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    const Dtype epsilon = this->layer_param_.layer_norm_param().epsilon();
    Device::ForEach(
        moments_.shape(0),
        NormaliseRows<Dtype>{bottom->shape(-1), epsilon, Parameter<Device>(0), Parameter<Device>(1),
                             Device::Read(bottom), Device::Write(top), Device::Write(&moments_)});
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    const int rows = moments_.shape(0), channels = bottom->shape(-1);
    const Dtype *moments = Device::Read(&moments_), *in = Device::Read(bottom);
    const auto diff = [&](int i) {
      return this->param_propagate_down(i) ? Device::WriteDiff(this->blobs_[i].get()) : nullptr;
    };
    const GainAndShiftDiffs<Dtype> sums{rows,    channels, moments, in, Device::ReadDiff(top),
                                        diff(0), diff(1)};
    if (sums.gain_diff || sums.shift_diff) Device::ForEach((channels - 1) / sums.kSlice + 1, sums);
    if (!propagate_down) return;
    Device::ForEach(rows,
                    NormalisedRowDiffs<Dtype>{channels, Parameter<Device>(0), moments, in,
                                              Device::ReadDiff(top), Device::WriteDiff(bottom)});
  }
  template <typename Device>
  const Dtype* Parameter(int i) const {
    return this->blobs_.empty() ? nullptr : Device::Read(this->blobs_[i].get());
  }

  Blob<Dtype> moments_;
};

}  // namespace caffe
