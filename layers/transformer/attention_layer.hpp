// Multi-head self-attention (Vaswani et al., 2017), without its two linear layers. For each head,
// with D = C / heads:
//
//   y = softmax(Q K^T / sqrt(D)) V
//
//   bottom[0]  N x T x 3C  each token's queries, then its keys, then its values, each head by head
//   top[0]     N x T x C   head by head
#pragma once

#include "support/elementary.hpp"
#include "support/portable_layer.hpp"

namespace caffe {

// One item is one token's scores for one head, which become its weights.
template <typename Dtype>
struct SoftenScores {
  int tokens;
  Dtype* scores;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    Dtype* const x = scores + size_t(row) * tokens;
    Dtype most = x[0], sum = 0;
    for (int t : team.Share(tokens)) most = x[t] > most ? x[t] : most;
    most = team.Max(most);
    for (int t : team.Share(tokens)) sum += x[t] = Exp(x[t] - most);
    const Dtype scale = 1 / team.Sum(sum);
    for (int t : team.Share(tokens)) x[t] *= scale;
  }
};

// Likewise, the diffs of its weights become those of its scores.
template <typename Dtype>
struct ScoreDiffs {
  int tokens;
  const Dtype* weights;
  Dtype* diffs;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int row) const {
    const Dtype* const weight = weights + size_t(row) * tokens;
    Dtype* const diff = diffs + size_t(row) * tokens;
    Dtype mean = 0;
    for (int t : team.Share(tokens)) mean += weight[t] * diff[t];
    mean = team.Sum(mean);
    for (int t : team.Share(tokens)) diff[t] = weight[t] * (diff[t] - mean);
  }
};

template <typename Dtype>
class AttentionLayer : public Layer<Dtype> {
  DECLARE_PORTABLE_LAYER(Attention);

 private:
  enum Part { kQueries, kKeys, kValues };

  template <typename Device>
  void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top) {
    const Dtype* const in = Device::Read(bottom);
    Dtype* const scores = Device::Write(&weights_);
    Device::Multiply(Scoring(scale(), Input(in, kQueries), Input(in, kKeys), Square(scores)));
    Device::ForEach(weights_.count(0, 3), SoftenScores<Dtype>{tokens(), scores});
    Device::Multiply(
        Mixing(1, Square(Device::Read(&weights_)), Input(in, kValues), Output(Device::Write(top))));
  }
  template <typename Device>
  void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom) {
    if (!propagate_down) return;
    const Dtype *const in = Device::Read(bottom), *const weights = Device::Read(&weights_);
    Dtype *const in_diff = Device::WriteDiff(bottom), *const diffs = Device::WriteDiff(&weights_);
    const Read out_diff = Output(Device::ReadDiff(top)), scores = Square<const Dtype>(diffs);
    Device::Multiply(Mixing(1, Square(weights).turned(), out_diff, Input(in_diff, kValues)));
    Device::Multiply(Scoring(1, out_diff, Input(in, kValues), Square(diffs)));
    Device::ForEach(weights_.count(0, 3), ScoreDiffs<Dtype>{tokens(), weights, diffs});
    Device::Multiply(Mixing(scale(), scores, Input(in, kKeys), Input(in_diff, kQueries)));
    Device::Multiply(Mixing(scale(), scores.turned(), Input(in, kQueries), Input(in_diff, kKeys)));
  }

  using Read = Matrices<const Dtype>;
  // (T x D) (T x D)^T, and (T x T) (T x D).
  Products<Dtype> Scoring(Dtype factor, Read left, Read right, Matrices<Dtype> out) const {
    return {weights_.shape(0), heads(), tokens(), tokens(), depth_, factor, left,
            right.turned(),    out};
  }
  Products<Dtype> Mixing(Dtype factor, Read left, Read right, Matrices<Dtype> out) const {
    return {weights_.shape(0), heads(), tokens(), depth_, tokens(), factor, left, right, out};
  }
  template <typename T>
  Matrices<T> Input(T* values, Part part) const {
    return {values + part * width(), 3 * width(), size_t(tokens()) * 3 * width(), size_t(depth_)};
  }
  template <typename T>
  Matrices<T> Output(T* values) const {
    return {values, width(), size_t(tokens()) * width(), size_t(depth_)};
  }
  template <typename T>
  Matrices<T> Square(T* values) const {
    return {values, tokens(), size_t(weights_.count(1)), size_t(weights_.count(2))};
  }
  int heads() const { return weights_.shape(1); }
  int tokens() const { return weights_.shape(2); }
  int width() const { return heads() * depth_; }
  Dtype scale() const { return 1 / std::sqrt(Dtype(depth_)); }

  int depth_;
  Blob<Dtype> weights_;  // N x heads x T x T
};

}  // namespace caffe
