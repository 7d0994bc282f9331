// Runs a Convolution, its in-place ReLU and the 2 x 2 max Pooling after it as one step.
//
// Each stays a layer of the net, derived from Caffe's own and sharing a ConvolutionBlock. The
// first does the work, the last hands over the result, and all run Caffe's code whenever the
// kernels do not cover the shape or a pass covers only part of the block.
#pragma once

#include <memory>
#include <vector>

#include "engine/engine.hpp"
#include "engine/shadows.hpp"

namespace caffe {

class ConvolutionBlock : public std::enable_shared_from_this<ConvolutionBlock> {
 public:
  using Blobs = std::vector<Blob<float>*>;

  // The block that starts at layer `first`, or null if that is no convolution that we cover.
  static std::shared_ptr<ConvolutionBlock> At(const NetParameter& net, int first,
                                              std::shared_ptr<Kernels> kernels, const Pass* pass);
  bool Includes(int layer) const { return first_ <= layer && layer <= last_; }
  shared_ptr<Layer<float>> CreateLayer(const LayerParameter& param, int index);

  // Called by each member layer. They return false if Caffe's code is to run instead.
  bool Forward(int index, Layer<float>* layer, const Blobs& bottom, const Blobs& top);
  bool Backward(int index, Layer<float>* layer, const Blobs& top, bool propagate_down,
                const Blobs& bottom);

 private:
  ConvolutionBlock(int first, std::shared_ptr<Kernels> kernels, const Pass* pass);
  bool CoveredByPass() const { return pass_->Covers(first_) && pass_->Covers(last_); }
  bool Prepare(const Blob<float>& bottom, const Blob<float>& top);
  void Convolve(Layer<float>* layer, const Blob<float>& bottom);
  void Backpropagate(Layer<float>* layer, bool propagate_down, Blob<float>* bottom);

  const int first_;
  int last_;
  const std::shared_ptr<Kernels> kernels_;
  const Pass* const pass_;
  BlockShape shape_{};
  std::unique_ptr<Convolver> convolver_;
  PackMark packed_;
  // In training, the diff of a ReLU's output that nothing else reads can take that output's place.
  shared_ptr<Withheld> spent_input_;
  bool fused_ = false;  // In the latest forward pass.
  shared_ptr<Withheld> withheld_data_, withheld_diff_;
  const shared_ptr<ChannelsLast> output_, input_diff_, spare_input_, spare_output_diff_;
  shared_ptr<ChannelsLast> input_, output_diff_;  // A neighbour's, or the spares.
};

}  // namespace caffe
