// Neighbouring layers that the fast engine runs as one, on channels-last activations.
//
// Each stays a layer of the net, derived from Caffe's own. All run Caffe's code whenever the
// kernels do not cover the shape or a forward pass covers only some of them.
#pragma once

#include <memory>

#include "engine/activations.hpp"
#include "engine/steps/chain.hpp"

namespace caffe {

class Step {
 public:
  Step(const Chain& chain, const Activations* activations)
      : chain_(chain), activations_(*activations), kernels_(activations->kernels()) {}
  virtual ~Step() = default;

  const Chain& chain() const { return chain_; }

  // Called when the first layer's blobs have their shapes. False leaves the work to Caffe.
  virtual bool Prepare() = 0;
  virtual void Forward() = 0;
  virtual void Backward() = 0;

 protected:
  Activation TakeData(const Blob<float>* blob) const {
    return activations_.Take(blob, blob->data());
  }
  Activation TakeDiff(const Blob<float>* blob) const {
    return activations_.Take(blob, blob->diff());
  }
  // What the forward pass kept for the backward one. A lean net has it only once.
  Activation Recall(Activation* kept) const {
    LOG_IF(FATAL, !*kept) << "in a lean net, each backward pass needs a forward pass before it";
    return activations_.lean() ? std::move(*kept) : *kept;
  }
  bool CanBlendInput() const {
    const ImageShape shape = activations_.RowsOf(*chain_.input());
    return shape.count() && kernels_.blender(shape.channels);
  }
  // Light work is not worth a change of layout.
  bool InputIsChannelsLast() const { return activations_.AreIn(*chain_.input()); }

  const Chain chain_;
  const Activations& activations_;
  const Kernels& kernels_;
};

// Each returns the step that starts at the chain's layer, or null if its pattern does not.
std::unique_ptr<Step> MatchConvolution(Chain chain, const Activations* activations);
std::unique_ptr<Step> MatchBlend(Chain chain, const Activations* activations);
std::unique_ptr<Step> MatchPooling(Chain chain, const Activations* activations);
std::unique_ptr<Step> MatchSplit(Chain chain, const Activations* activations);
std::unique_ptr<Step> MatchSummary(Chain chain, const Activations* tokens);
std::unique_ptr<Step> MatchBranch(Chain chain, const Activations* tokens,
                                  NetParameter::Precision precision);

}  // namespace caffe
