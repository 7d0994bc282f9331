// InnerProduct over each token, where it is not part of a Branch: in a block that trains, say.
#pragma once

#include "caffe/layers/inner_product_layer.hpp"
#include "engine/stand_in.hpp"

namespace caffe {

class TokenProductLayer : public StandIn<InnerProductLayer<float>> {
 public:
  // FP32 or BF16.
  TokenProductLayer(const LayerParameter& param, NetParameter::Precision precision)
      : StandIn(param), precision_(precision) {}

 private:
  bool TryForward(const Blobs& bottom, const Blobs& top) override;
  bool TryBackward(const Blobs& top, bool propagate_down, const Blobs& bottom) override;
  bool IsCovered() const;

  const NetParameter::Precision precision_;
};

}  // namespace caffe
