// A block with any square convolution, as a plain matrix product: each output pixel's window is
// copied out as one row, a few tiles at a time.
#pragma once

#include "engine/cpu/tiling.hpp"

namespace caffe {

class UnfoldingConvolver : public Convolver {
 public:
  static bool Covers(const BlockShape& shape) {
    return shape.convolved.channels % kChannelStep == 0;
  }
  explicit UnfoldingConvolver(const BlockShape& shape);

  void Pack(const float* weights) override;
  void Forward(const void* input, const float* bias, void* output) override;
  void Backward(const void* input, const float* weights, const void* output, void* output_diff,
                void* input_diff, GradientTarget weight_gradient,
                GradientTarget bias_gradient) override;

 private:
  // Calls visit(place in the rows, place in the input, length) for each run that the two share.
  template <typename Visit>
  void ForEachRun(Range tiles, const Visit& visit) const;
  void Unfold(const float* input, Range tiles, float* rows) const;
  // Where Caffe keeps the weight of a window's column, within one filter.
  int TapOf(int column) const;

  const BlockShape shape_;
  const int outputs_, width_;   // The latter is a panel's.
  const int columns_, pitch_;   // Of the unfolded rows.
  const int batch_;             // In tiles.
  Buffer filters_{Caffe::CPU};  // panels x columns x width
  Buffer gates_{Caffe::CPU};
};

}  // namespace caffe
