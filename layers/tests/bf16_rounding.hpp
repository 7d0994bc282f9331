#pragma once

#include <algorithm>
#include <cstring>
#include <functional>

#include "tests/support.hpp"

namespace caffe {

struct LayerHook : Net<float>::Callback {
  explicit LayerHook(std::function<void(int)> action) : action(std::move(action)) {}
  void run(int layer) override { action(layer); }
  std::function<void(int)> action;
};

// Makes a net of Caffe's own layers round where the bf16 engine does in a forward pass, so
// that both open the same ReLUs and pick the same pooling winners.
class Bf16Rounding {
 public:
  Bf16Rounding(Net<float>* net, Caffe::Brew device, bool lean)
      : net_(net), on_gpu_(device == Caffe::GPU), lean_(lean) {
    net->add_before_forward(&before_);
    net->add_after_forward(&after_);
  }

  static float Rounded(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    std::memcpy(&value, &bits, sizeof(bits));
    return value;
  }

 private:
  static void Round(Blob<float>* blob) {
    float* values = blob->mutable_cpu_data();
    std::transform(values, values + blob->count(), values, Rounded);
  }
  bool Is(int layer, const string& type) const {
    return layer < net_->layers().size() && net_->layers()[layer]->type() == type;
  }
  const LayerParameter& Param(int layer) const { return net_->layers()[layer]->layer_param(); }
  Blob<float>* Bottom(int layer) const { return net_->bottom_vecs()[layer][0]; }
  Blob<float>* Top(int layer) const { return net_->top_vecs()[layer][0]; }

  bool Multiplies(int layer) const {
    if (Is(layer, "InnerProduct")) return on_gpu_ && Bottom(layer)->count(1) % 4 == 0;
    return Is(layer, "Convolution") && Top(layer)->channels() % (on_gpu_ ? 8 : 16) == 0;
  }
  bool Blends(int layer) const {
    return !on_gpu_ &&
           (Is(layer, "BatchNorm") || Is(layer, "Scale") || Is(layer, "Eltwise") ||
            Is(layer, "Pooling")) &&
           Top(layer)->channels() % 16 == 0;
  }
  bool SuitsWinograd(int layer) const {
    const ConvolutionParameter& conv = Param(layer).convolution_param();
    return !on_gpu_ && Is(layer, "Convolution") && conv.kernel_size(0) == 3 && conv.pad_size() &&
           !conv.stride_size() && Bottom(layer)->channels() % 16 == 0;
  }
  // Whether this is a convolution that pools its own output.
  bool Pools(int layer) const {
    const int next = layer + 1 + Is(layer + 1, "ReLU");
    if (layer < 0 || !lean_ || !Is(layer, "Convolution") || !Is(next, "Pooling")) return false;
    const PoolingParameter& pool = Param(next).pooling_param();
    const bool even = Top(layer)->height() % 2 == 0 && Top(layer)->width() % 2 == 0;
    const bool max = pool.pool() == PoolingParameter::MAX;
    return pool.kernel_size() == 2 && (on_gpu_ ? max : SuitsWinograd(layer) && (max || even));
  }
  bool UsesWinograd(int layer) const {
    if (!SuitsWinograd(layer)) return false;
    const int height = Top(layer)->height(), width = Top(layer)->width();
    return Pools(layer) || 16 * ((height + 3) / 4) * ((width + 3) / 4) <= 1.5 * height * width;
  }
  bool HandsOnUnrounded(int layer) const {
    if (Is(layer, "Convolution")) return !on_gpu_ && Pools(layer);
    return lean_ && (Is(layer, "BatchNorm") || Is(layer, "Scale")) &&
           (Is(layer + 1, "Scale") || Is(layer + 1, "Eltwise"));
  }

  void Before(int layer) {
    const bool pooled_at_once = Pools(layer - 1) || Pools(layer - 2);
    if (Blends(layer) && (Is(layer, "BatchNorm") || (Is(layer, "Pooling") && !pooled_at_once)))
      Round(Bottom(layer));
    if (!Multiplies(layer)) return;
    const auto& parameters = net_->layers()[layer]->blobs();
    exact_.clear();
    for (const auto& blob : parameters) exact_.push_back(Values(*blob));
    if (!UsesWinograd(layer)) Round(parameters[0].get());
    Round(Bottom(layer));
    // The GPU's pooling adds the bias to sums that are rounded already.
    if (on_gpu_ && Pools(layer) && parameters.size() > 1) parameters[1]->scale_data(0);
  }

  void After(int layer) {
    const bool stores = Blends(layer) || (Multiplies(layer) && Is(layer, "Convolution"));
    if (stores && !HandsOnUnrounded(layer)) Round(Top(layer));
    if (!Multiplies(layer)) return;
    const auto& parameters = net_->layers()[layer]->blobs();
    for (int i = 0; i < parameters.size(); ++i) Assign(exact_[i], parameters[i].get());
    Blob<float>* top = Top(layer);
    for (int i = 0; on_gpu_ && Pools(layer) && exact_.size() > 1 && i < top->count(); ++i) {
      top->mutable_cpu_data()[i] += exact_[1][i / top->count(2) % top->channels()];
    }
  }

  Net<float>* const net_;
  const bool on_gpu_, lean_;
  LayerHook before_{[this](int layer) { Before(layer); }},
      after_{[this](int layer) { After(layer); }};
  std::vector<std::vector<double>> exact_;
};

}  // namespace caffe
