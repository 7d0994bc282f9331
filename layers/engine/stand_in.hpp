// One of Caffe's layers, with a faster way to try first.
#pragma once

#include <vector>

#include "caffe/layer.hpp"

namespace caffe {

template <typename Stock>
class StandIn : public Stock {
 public:
  using Blobs = std::vector<Blob<float>*>;
  using Stock::Stock;

 protected:
  // They return false to run Caffe's code.
  virtual bool TryForward(const Blobs& bottom, const Blobs& top) = 0;
  virtual bool TryBackward(const Blobs& top, bool propagate_down, const Blobs& bottom) = 0;

  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    if (!TryForward(bottom, top)) Stock::Forward_cpu(bottom, top);
  }
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override {
    if (!TryForward(bottom, top)) Stock::Forward_gpu(bottom, top);
  }
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override {
    if (!TryBackward(top, down[0], bottom)) Stock::Backward_cpu(top, down, bottom);
  }
  void Backward_gpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override {
    if (!TryBackward(top, down[0], bottom)) Stock::Backward_gpu(top, down, bottom);
  }
};

}  // namespace caffe
