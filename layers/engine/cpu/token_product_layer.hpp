// InnerProduct over each token, where it is not part of a Branch: in a block that trains, say.
#pragma once

#include <vector>

#include "caffe/layers/inner_product_layer.hpp"

namespace caffe {

class TokenProductLayer : public InnerProductLayer<float> {
 public:
  using Blobs = std::vector<Blob<float>*>;
  // FP32 or BF16.
  TokenProductLayer(const LayerParameter& param, NetParameter::Precision precision)
      : InnerProductLayer(param), precision_(precision) {}

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;

 private:
  bool IsCovered() const;

  const NetParameter::Precision precision_;
};

}  // namespace caffe
