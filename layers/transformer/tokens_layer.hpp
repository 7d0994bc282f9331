// Turns a grid of embedded patches into a vision transformer's tokens (Dosovitskiy et al., 2021):
//
//   y_0 = class + position_0,    y_(1 + i W + j) = x_(i,j) + resized(positions)_(i,j)
//
// Positions are stored for a grid of G x G patches, and are resized to H x W as timm does it:
// bicubically, with antialiasing. So the same weights serve images of any size.
//
//   bottom[0]  N x C x H x W
//   top[0]     N x (1 + H W) x C
//   blobs[0]   C              the class token (0 at first)
//   blobs[1]   (1 + G G) x C  the class token's position, then the grid's, row by row (0 at first)
#pragma once

#include "support/portable_layer.hpp"

namespace caffe {

// One item is one row of the result, which gains a weighted sum of the rows of `in`.
template <typename Dtype>
struct MixRows {
  int in_rows, channels;
  const Dtype* weights;  // Mostly zeros.
  int out_step, in_step;
  const Dtype* in;
  Dtype* out;
  bool add;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    Dtype* const y = out + size_t(row) * channels;
    for (int c : team.Share(add ? 0 : channels)) y[c] = 0;
    for (size_t source = 0; source < in_rows; ++source) {
      const Dtype weight = weights[size_t(row) * out_step + source * in_step];
      for (int c : team.Share(weight ? channels : 0)) y[c] += weight * in[source * channels + c];
    }
  }
};

// One item is one token of one sample.
template <typename Dtype>
struct PlacePatches {
  int patches, channels;
  const Dtype *class_token, *positions, *in;
  Dtype* out;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    const size_t sample = row / (patches + 1), token = row % (patches + 1),
                 step = token ? patches : 1;
    const Dtype* const x = token ? in + sample * channels * patches + token - 1 : class_token;
    for (int c : team.Share(channels)) {
      out[size_t(row) * channels + c] = x[c * step] + positions[token * channels + c];
    }
  }
};

// One item is one token, of all samples.
template <typename Dtype>
struct PatchDiffs {
  int samples, patches, channels;
  const Dtype* out_diff;
  Dtype* position_diff;
  Dtype *class_diff, *in_diff;  // Either may be null.

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int token) const {
    for (int c : team.Share(channels)) {
      Dtype sum = 0;
      for (size_t sample = 0; sample < samples; ++sample) {
        const Dtype diff = out_diff[(sample * (patches + 1) + token) * channels + c];
        sum += diff;
        if (in_diff && token) in_diff[(sample * channels + c) * patches + token - 1] = diff;
      }
      position_diff[size_t(token) * channels + c] = sum;
      if (class_diff && !token) class_diff[c] += sum;
    }
  }
};

template <typename Dtype>
class TokensLayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(Tokens);

 public:
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;

 private:
  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    const int tokens = resizing_.shape(0), stored = resizing_.shape(1), channels = top->shape(2);
    Device::ForEach(tokens, MixRows<Dtype>{stored, channels, Device::Read(&resizing_), stored, 1,
                                           Device::Read(this->blobs_[1].get()),
                                           Device::Write(&positions_), false});
    Device::ForEach(
        top->count(0, 2),
        PlacePatches<Dtype>{tokens - 1, channels, Device::Read(this->blobs_[0].get()),
                            Device::Read(&positions_), Device::Read(bottom), Device::Write(top)});
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    const int tokens = resizing_.shape(0), stored = resizing_.shape(1), channels = top->shape(2);
    Dtype* const class_diff =
        this->param_propagate_down(0) ? Device::WriteDiff(this->blobs_[0].get()) : nullptr;
    Device::ForEach(tokens,
                    PatchDiffs<Dtype>{top->shape(0), tokens - 1, channels, Device::ReadDiff(top),
                                      Device::WriteDiff(&positions_), class_diff,
                                      propagate_down ? Device::WriteDiff(bottom) : nullptr});
    if (!this->param_propagate_down(1)) return;
    Device::ForEach(stored, MixRows<Dtype>{tokens, channels, Device::Read(&resizing_), 1, stored,
                                           Device::ReadDiff(&positions_),
                                           Device::WriteDiff(this->blobs_[1].get()), true});
  }

  int height_ = 0, width_ = 0;
  Blob<Dtype> resizing_;   // Tokens x stored positions.
  Blob<Dtype> positions_;  // Tokens x C.
};

}  // namespace caffe
