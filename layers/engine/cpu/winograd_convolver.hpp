// A block with a padded 3 x 3 convolution, by Winograd's F(4 x 4, 3 x 3).
//
// A batch of tiles is transformed, multiplied by the transformed filters at each of the 36 places,
// and transformed back, while it is still in the cache. The input's gradient is the same
// convolution of the output's diff, with the filters turned. The weights' gradient is that second
// convolution's own weight gradient, with the input as its diff, so both share one transform.
// Its products are of floats even where activations are bf16, whose rounding it would magnify.
#pragma once

#include "engine/cpu/tiling.hpp"

namespace caffe {

class WinogradConvolver : public Convolver {
 public:
  static bool Covers(const BlockShape& shape);
  WinogradConvolver(const BlockShape& shape, const ValueType& type)
      : shape_(shape), code_(type.tiles) {}

  bool CanOverwriteInput() const override { return true; }
  void Pack(const float* weights) override;
  void Forward(const void* input, const float* bias, const void* residual, void* output) override;
  void Backward(const void* input, const float* weights, const void* output, void* output_diff,
                void* input_diff, GradientTarget weight_gradient,
                GradientTarget bias_gradient) override;

 private:
  float* TransformForward();

  const BlockShape shape_;
  const VectorCode& code_;
  const float* weights_ = nullptr;
  // Transformed filters take four times the weights' room, so are kept only while they last.
  bool keeps_filters_ = true;
  Buffer filters_{Caffe::CPU}, gates_{Caffe::CPU};
};

}  // namespace caffe
