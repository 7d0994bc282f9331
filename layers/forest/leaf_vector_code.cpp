// Compiled once for each instruction set, which INSTRUCTION_SET puts into the name of its table.
#include "forest/leaf_vector_code.hpp"

#include "support/lanes.hpp"

namespace caffe {
namespace {

struct VectorExp {
  template <typename Real>
  HOST_DEVICE Real operator()(Real x) const {
    return ExpBySeries<Bits>(x);
  }
};

HOST_DEVICE float SumOfLanes(Floats values) {
  Bits lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
#pragma GCC unroll 4
  for (int step = 1; step < kLanes; step *= 2) values += __builtin_shuffle(values, lanes ^ step);
  return values[0];
}

void SumLeafMoments(const Leaves<float>& tree, int first_group, int groups, const float* log_reach,
                    const float* label, const float* weight, float* work, Moments<double>* sums) {
  typedef float Samples __attribute__((vector_size(4 * kLanes)));
  const Leaves<float> own = tree;
  const auto* reach = reinterpret_cast<const Samples*>(log_reach);
  auto* __restrict posterior = reinterpret_cast<Samples*>(work);
  auto* __restrict by_lane = reinterpret_cast<Moments<Samples>*>(posterior + own.leaves);
  for (int l = 0; l < own.leaves; ++l) by_lane[l] = {};
  for (size_t g = first_group; g < first_group + groups; ++g) {
    const Samples y = At(label + g * kLanes), w = At(weight + g * kLanes);
    own.TreePosterior(TeamOfOne(), 0, reach + g * own.leaves, y, posterior, VectorExp());
    for (int l = 0; l < own.leaves; ++l)
      by_lane[l].Add(w * posterior[l], y - own.gaussians[l].mean);
  }
  for (int l = 0; l < own.leaves; ++l) {
    sums[l] = {SumOfLanes(by_lane[l].mass), SumOfLanes(by_lane[l].first),
               SumOfLanes(by_lane[l].second)};
  }
}

}  // namespace

extern const LeafVectorCode INSTRUCTION_SET(LeafCode){SumLeafMoments, kLanes};

}  // namespace caffe
