// How the forest layers see the blobs that they share.
#pragma once

#include <vector>

#include "caffe/layer.hpp"
#include "forest/forest_math.hpp"
#include "support/device.hpp"
#include "support/unlearned.hpp"

namespace caffe {

template <typename Dtype>
struct FillGaussians {
  int count;
  const Dtype* leaves;  // 2 x T x L
  Dtype* gaussians;     // T x L x 3

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int) const {
    for (int leaf : team.Share(count)) {
      reinterpret_cast<Gaussian<Dtype>*>(gaussians)[leaf] =
          Gaussian<Dtype>::Of(leaves[leaf], leaves[count + leaf]);
    }
  }
};

// What ViewLeaves last read from `blob` into `scratch`.
template <typename Device, typename Dtype>
Leaves<Dtype> LeavesIn(const Blob<Dtype>* scratch, const Blob<Dtype>* blob) {
  return {blob->shape(1), blob->shape(2),
          reinterpret_cast<const Gaussian<Dtype>*>(Device::Read(scratch))};
}

// Reads a 2 x T x L blob of means and variances into `scratch`.
template <typename Device, typename Dtype>
Leaves<Dtype> ViewLeaves(const Blob<Dtype>* blob, Blob<Dtype>* scratch) {
  const int count = blob->count(1);
  if (scratch->count() != 3 * count) scratch->Reshape({count, 3});
  Device::ForEach(1, FillGaussians<Dtype>{count, Device::Read(blob), Device::Write(scratch)});
  return LeavesIn<Device>(scratch, blob);
}

// Checks the bottoms that the layers after ForestRouting begin with: its two tops, then
// `per_sample` blobs of one value a sample.
template <typename Dtype>
void CheckForestBottoms(const std::vector<Blob<Dtype>*>& bottom, int per_sample) {
  const Blob<Dtype>&routing = *bottom[0], &leaves = *bottom[1];
  LOG_IF(FATAL, routing.num_axes() != 3 ||
                    leaves.shape() != std::vector<int>({2, routing.shape(1), routing.shape(2)}))
      << "its first two bottoms must be the two tops of ForestRouting";
  for (int i = 2; i < 2 + per_sample && i < bottom.size(); ++i) {
    LOG_IF(FATAL, bottom[i]->count() != routing.shape(0))
        << "bottom " << i + 1 << " has " << bottom[i]->count() << " values for " << routing.shape(0)
        << " samples";
  }
}

}  // namespace caffe
