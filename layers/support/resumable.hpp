// A layer with state that Caffe's snapshots leave out.
#pragma once

#include <vector>

#include "caffe/blob.hpp"

namespace caffe {

template <typename Dtype>
class Resumable {
 public:
  // Called on a new layer: behave as if `batches` forward passes had been run.
  virtual void Resume(int batches) = 0;
  // What that count does not tell, and a snapshot must therefore hold.
  virtual std::vector<Blob<Dtype>*> pending() { return {}; }

 protected:
  ~Resumable() = default;
};

}  // namespace caffe
