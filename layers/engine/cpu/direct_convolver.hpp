// A block with any square convolution, as a plain matrix product: one row for each output pixel's
// window. The rows of a 1 x 1 convolution are the input itself; others are copied out a block at a
// time.
#pragma once

#include "engine/cpu/row_product.hpp"

namespace caffe {

class DirectConvolver : public Convolver {
 public:
  static bool Covers(const BlockShape& shape) {
    return shape.convolved.channels % kChannelStep == 0 && !shape.pool;
  }
  DirectConvolver(const BlockShape& shape, const ValueType& type);

  bool CanOverwriteInput() const override { return true; }
  void Pack(const float* weights) override;
  void Forward(const void* input, const float* bias, const void* residual, void* output) override;
  void Backward(const void* input, const float* weights, const void* output, void* output_diff,
                void* input_diff, GradientTarget weight_gradient,
                GradientTarget bias_gradient) override;

 private:
  // Calls visit(place in the rows, place in the input, length) for each run that the two share.
  template <typename Visit>
  void ForEachRun(Range pixels, int pitch, const Visit& visit) const;
  // In the input itself or, if they are not there, in `scratch`.
  Rows Windows(const void* input, Range pixels, float* scratch) const;
  // Some of Caffe's filters, in the order and type of the windows.
  Rows FiltersAsRows(const float* weights, Range outputs, float* scratch) const;
  void SumGradients(const void* input, const Blend& diff, GradientTarget weight_gradient,
                    GradientTarget bias_gradient) const;
  void Propagate(const float* weights, const Blend& diff, void* input_diff) const;

  const BlockShape shape_;
  const ValueType type_;
  const int pixels_, outputs_;
  const int columns_, padded_;  // Of a window; the latter in whole vectors.
  const int pitch_;             // Of copied windows.
  const bool pointwise_;
  Panels filters_;
  Buffer filter_memory_{Caffe::CPU}, gates_{Caffe::CPU};
};

}  // namespace caffe
