// Which steps a net's layers belong to, and when each runs.
#pragma once

#include <memory>
#include <vector>

#include "engine/engine.hpp"
#include "engine/steps/step.hpp"

namespace caffe {

class Plan {
 public:
  Plan(std::shared_ptr<Kernels> kernels, NetParameter::Precision precision, bool lean,
       const Pass* pass);

  // A layer that asks this plan before it runs Caffe's code, or null if no step has its type.
  shared_ptr<Layer<float>> CreateLayer(const LayerParameter& param, int index);
  // Called once the net is built.
  void FindSteps(const Net<float>& net);

  // They return false if Caffe's code is to run instead.
  bool Forward(int index);
  bool Backward(int index);

 private:
  struct Entry {
    std::unique_ptr<Step> step;
    bool fused = false;            // In the latest forward pass.
    std::vector<int> input_shape;  // Likewise.
  };

  bool Covers(const Chain& chain) const {
    return pass_.Covers(chain.first()) && pass_.Covers(chain.last());
  }

  std::unique_ptr<Step> Match(int first) const;
  bool on_cpu() const { return activations_.kernels().mode() == Caffe::CPU; }

  Activations activations_;
  Activations tokens_;  // Always floats, since the residual sums would add up any rounding.
  const NetParameter::Precision precision_;
  const Pass& pass_;
  const Net<float>* net_ = nullptr;
  std::vector<std::shared_ptr<Entry>> entries_;  // By layer; null where it is in no step.
};

}  // namespace caffe
