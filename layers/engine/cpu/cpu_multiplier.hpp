// An inner product that reads Caffe's weights in place, once a pass and in long runs.
#pragma once

#include "engine/cpu/tiling.hpp"

namespace caffe {

class CpuMultiplier : public Multiplier {
 public:
  explicit CpuMultiplier(const ProductShape& shape) : shape_(shape) {}

  void Pack(const float*) override {}
  void Forward(const float* input, const float* weights, const float* bias, float* output) override;
  void Backward(const float* input, const float* weights, const float* output_diff,
                float* input_diff, GradientTarget bias_gradient) override;
  void WriteGradient(GradientTarget weight_gradient) override;
  void Update(const Descent& descent, float* weights, float* history) override;

 private:
  // Calls use(place in the weights, count, values), in parallel, for each run of the gradient.
  template <typename Use>
  void ForEachGradientRun(const Use& use) const;

  const ProductShape shape_;
  Buffer input_{Caffe::CPU};        // strips of columns x samples x a strip's pitch
  Buffer output_diff_{Caffe::CPU};  // outputs x samples
};

}  // namespace caffe
