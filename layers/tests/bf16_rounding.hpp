#pragma once

#include <algorithm>
#include <cstring>
#include <functional>

#include "tests/support.hpp"

namespace caffe {

// Makes a net of Caffe's own layers round where the GPU's bf16 engine does in a forward pass, so
// that both open the same ReLUs and pick the same pooling winners.
class Bf16Rounding {
 public:
  explicit Bf16Rounding(Net<float>* net) : net_(net) {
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
  struct Hook : Net<float>::Callback {
    explicit Hook(std::function<void(int)> action) : action(std::move(action)) {}
    void run(int layer) override { action(layer); }
    std::function<void(int)> action;
  };

  static void Round(Blob<float>* blob) {
    float* values = blob->mutable_cpu_data();
    std::transform(values, values + blob->count(), values, Rounded);
  }
  bool Is(int layer, const string& type) const {
    return layer < net_->layers().size() && net_->layers()[layer]->type() == type;
  }
  bool OnEngine(int layer) const {
    return (Is(layer, "Convolution") && net_->top_vecs()[layer][0]->channels() % 8 == 0) ||
           (Is(layer, "InnerProduct") && net_->bottom_vecs()[layer][0]->count(1) % 4 == 0);
  }
  bool Pools(int convolution) const {
    const int next = convolution + 1 + Is(convolution + 1, "ReLU");
    return Is(next, "Pooling") &&
           net_->layers()[next]->layer_param().pooling_param().kernel_size() == 2;
  }

  void Before(int layer) {
    if (!OnEngine(layer)) return;
    const auto& parameters = net_->layers()[layer]->blobs();
    exact_.clear();
    for (const auto& blob : parameters) exact_.push_back(Values(*blob));
    Round(parameters[0].get());
    Round(net_->bottom_vecs()[layer][0]);
    // Pooling adds the bias to sums that are rounded already.
    if (Is(layer, "Convolution") && Pools(layer) && parameters.size() > 1) {
      parameters[1]->scale_data(0);
    }
  }

  void After(int layer) {
    if (!OnEngine(layer)) return;
    const auto& parameters = net_->layers()[layer]->blobs();
    for (int i = 0; i < parameters.size(); ++i) Assign(exact_[i], parameters[i].get());
    if (!Is(layer, "Convolution")) return;
    Blob<float>* top = net_->top_vecs()[layer][0];
    Round(top);
    for (int i = 0; Pools(layer) && exact_.size() > 1 && i < top->count(); ++i) {
      top->mutable_cpu_data()[i] += exact_[1][i / top->count(2) % top->channels()];
    }
  }

  Net<float>* const net_;
  Hook before_{[this](int layer) { Before(layer); }}, after_{[this](int layer) { After(layer); }};
  std::vector<std::vector<double>> exact_;
};

}  // namespace caffe
