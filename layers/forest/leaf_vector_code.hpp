// The leaf update's inner loops, with a leaf in each lane of the CPU's vector unit.
//
// Ages repeat, so a leaf's density is worked out once for each run of equal labels. A sample then
// costs two multiplications a leaf, and no exponential.
#pragma once

#include <cstddef>

#include "forest/forest_math.hpp"

namespace caffe {

struct LeafSample {
  float label, weight;
  const float* log_reach;  // T x L
};

// Below, P is L rounded up to whole vectors.
struct LeafVectorCode {
  // Fills `reach`, which is samples x P, with one tree's P(leaf | sample).
  void (*read_reach)(int tree, int leaves, const LeafSample* samples, size_t count, float* reach);
  // That tree's sums. `work` has room for kWork x P.
  void (*sum_moments)(const Leaves<float>& forest, int tree, const LeafSample* samples,
                      size_t count, const float* reach, float* work, Moments<double>* sums /* L */);
  int lanes;
  static constexpr int kWork = 9;
};

}  // namespace caffe
