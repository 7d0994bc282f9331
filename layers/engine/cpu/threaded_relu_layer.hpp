// Caffe's ReLU on plain blobs, such as an inner product's, on every thread.
#pragma once

#include <vector>

#include "caffe/layers/relu_layer.hpp"

namespace caffe {

class ThreadedReluLayer : public ReLULayer<float> {
 public:
  using Blobs = std::vector<Blob<float>*>;
  using ReLULayer::ReLULayer;

 protected:
  static constexpr int kWorthThreads = 1 << 15;

  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    const float* in = bottom[0]->cpu_data();
    float* out = top[0]->mutable_cpu_data();
    const int count = top[0]->count();
#pragma omp parallel for simd if (parallel : count > kWorthThreads)
    for (int i = 0; i < count; ++i) {
      const float value = in[i];
      out[i] = value < 0 ? 0 : value;
    }
  }

  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override {
    if (!down[0]) return;
    const float *in = bottom[0]->cpu_data(), *out_diff = top[0]->cpu_diff();
    float* in_diff = bottom[0]->mutable_cpu_diff();
    const int count = top[0]->count();
#pragma omp parallel for simd if (parallel : count > kWorthThreads)
    for (int i = 0; i < count; ++i) {
      const float diff = out_diff[i];
      in_diff[i] = in[i] > 0 ? diff : 0;
    }
  }
};

}  // namespace caffe
