// A run of a net's layers, each of which reads the one before, as a pattern takes them one by one.
#pragma once

#include "caffe/net.hpp"

namespace caffe {

class Chain {
 public:
  // Whether a layer, with the settings that it has, is one of a kind that the engine covers.
  using Kind = bool (*)(const LayerParameter&);

  // It starts empty, before layer `first`. Its blobs have so many axes.
  Chain(const Net<float>* net, int first, int axes, bool lean)
      : net_(net), first_(first), last_(first - 1), axes_(axes), lean_(lean) {}

  // Takes and returns the next layer, if it is of that kind and may join. Unless the net is lean,
  // it may only where nobody could tell: in place, and with no backward pass.
  Layer<float>* Take(Kind kind);
  // The same, for a layer through which nothing goes backward.
  Layer<float>* TakeForwardOnly(Kind kind) { return Trains(last_ + 1) ? nullptr : Take(kind); }

  int first() const { return first_; }
  int last() const { return last_; }
  bool empty() const { return last_ < first_; }
  bool trains() const { return Trains(last_); }
  const Net<float>& net() const { return *net_; }

  Blob<float>* input() const { return net_->bottom_vecs()[first_][0]; }
  Blob<float>* output() const { return net_->top_vecs()[last_][0]; }
  bool input_needs_diff() const { return net_->bottom_need_backward()[first_][0]; }
  // The other term of a sum in the chain, or null.
  Blob<float>* residual() const { return residual_; }
  bool residual_needs_diff() const { return residual_needs_diff_; }

 private:
  bool Trains(int layer) const {
    return layer < net_->layers().size() && net_->layer_need_backward()[layer];
  }

  const Net<float>* net_;
  int first_, last_, axes_;
  bool lean_;
  Blob<float>* residual_ = nullptr;
  bool residual_needs_diff_ = false;
};

// Whether each of its blobs has an lr_mult of 0.
bool IsFrozen(Layer<float>& layer);

bool IsSquareConvolution(const LayerParameter& layer);
bool IsBatchNorm(const LayerParameter& layer);
bool IsFrozenBatchNorm(const LayerParameter& layer);
bool IsChannelScale(const LayerParameter& layer);
bool IsSumOfTwo(const LayerParameter& layer);
bool IsRelu(const LayerParameter& layer);
bool IsPooling(const LayerParameter& layer);
bool IsHalvingPool(const LayerParameter& layer);
bool IsSplit(const LayerParameter& layer);
bool IsLayerNorm(const LayerParameter& layer);
bool IsTokenProduct(const LayerParameter& layer);
bool IsAttention(const LayerParameter& layer);
bool IsGelu(const LayerParameter& layer);
bool IsTokenSummary(const LayerParameter& layer);

}  // namespace caffe
