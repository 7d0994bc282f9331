// The leaf update's inner loop, with a sample in each lane of the CPU's vector unit.
#pragma once

#include "forest/forest_math.hpp"

namespace caffe {

struct LeafVectorCode {
  // One tree's sums, over `groups` groups of `lanes` samples from `first_group` on. log_reach is
  // groups x L x lanes, and `work` has room for 4 x L x lanes.
  void (*sum_moments)(const Leaves<float>& tree, int first_group, int groups,
                      const float* log_reach, const float* label, const float* weight, float* work,
                      Moments<double>* sums /* L */);
  int lanes;
};

}  // namespace caffe
