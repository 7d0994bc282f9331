// InnerProduct on the fast engine's kernels.
#pragma once

#include <memory>

#include "caffe/layers/inner_product_layer.hpp"
#include "engine/shadows.hpp"
#include "engine/stand_in.hpp"

namespace caffe {

// A weight gradient that is still two factors. The update can use it without ever writing it out.
class FactoredGradient : public SyncedMemory::Shadow {
 public:
  FactoredGradient(std::unique_ptr<Multiplier> multiplier, Caffe::Brew device)
      : multiplier(std::move(multiplier)), device_(device) {}
  void Fill(SyncedMemory* plain) override {
    multiplier->WriteGradient({WriteOn(device_, plain), false});
  }
  void Update(const Descent& descent, SyncedMemory* weights, SyncedMemory* history) {
    multiplier->Update(descent, WriteOn(device_, weights), WriteOn(device_, history));
    packed.PutOn(weights);
  }

  const std::unique_ptr<Multiplier> multiplier;
  PackMark packed;

 private:
  const Caffe::Brew device_;
};

class FastInnerProductLayer : public StandIn<InnerProductLayer<float>> {
 public:
  FastInnerProductLayer(const LayerParameter& param, std::shared_ptr<Kernels> kernels)
      : StandIn(param), kernels_(std::move(kernels)) {}

 private:
  bool TryForward(const Blobs& bottom, const Blobs& top) override;
  bool TryBackward(const Blobs& top, bool propagate_down, const Blobs& bottom) override;
  // Returns whether the kernels cover the current shape, with the weights packed if so.
  bool Prepare();

  const std::shared_ptr<Kernels> kernels_;
  int samples_ = 0;
  shared_ptr<FactoredGradient> product_;
};

}  // namespace caffe
