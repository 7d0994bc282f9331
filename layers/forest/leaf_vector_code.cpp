// Compiled once for each instruction set, which INSTRUCTION_SET puts into the name of its table.
#include "forest/leaf_vector_code.hpp"

#include "support/lanes.hpp"

namespace caffe {
namespace {

typedef float Vector __attribute__((vector_size(4 * kLanes)));

// Densities are scaled so that the greatest is this. No product with a reach is then denormal.
constexpr float kPeak = 0x1p100f;
// Below this likelihood, the values that Exp rounds to 0 could matter.
constexpr float kLeastTotal = 1e-12f * kPeak;

void ReadReach(int tree, int leaves, const LeafSample* samples, size_t count, float* reach) {
  for (size_t i = 0; i < count; ++i) {
    const float* log_reach = samples[i].log_reach + tree * leaves;
    for (int first = 0; first < leaves; first += kLanes, reach += kLanes) {
      Vector logs = Vector{} - INFINITY;
      if (first + kLanes <= leaves) logs = At(log_reach + first);
      for (int l = first; l < leaves && first + kLanes > leaves; ++l)
        logs[l - first] = log_reach[l];
      At(reach) = Exp(logs);
    }
  }
}

void SumMoments(const Leaves<float>& forest, int tree, const LeafSample* samples, size_t count,
                const float* all_reach, float* work, Moments<double>* sums) {
  const int leaves = forest.leaves, vectors = (leaves + kLanes - 1) / kLanes;
  const Gaussian<float>* own = forest.gaussians + tree * leaves;
  auto* __restrict gaussians = reinterpret_cast<Gaussian<Vector>*>(work);
  auto* __restrict moments = reinterpret_cast<Moments<Vector>*>(gaussians + vectors);
  auto* __restrict density = reinterpret_cast<Vector*>(moments + vectors);
  Vector* __restrict share = density + vectors;  // sum w P / p_t(y), over the label's samples
  float* __restrict posterior = reinterpret_cast<float*>(share + vectors);
  for (int l = 0; l < vectors * kLanes; ++l) {
    const Gaussian<float> leaf = l < leaves ? own[l] : Gaussian<float>{0, 0, -INFINITY};
    gaussians[l / kLanes].mean[l % kLanes] = leaf.mean;
    gaussians[l / kLanes].half_precision[l % kLanes] = leaf.half_precision;
    gaussians[l / kLanes].log_normaliser[l % kLanes] = leaf.log_normaliser;
  }
  for (int v = 0; v < vectors; ++v) moments[v] = {};
  for (int l = 0; l < leaves; ++l) sums[l] = {};

  const Vector* reach = reinterpret_cast<const Vector*>(all_reach);
  for (size_t i = 0; i < count;) {
    const float label = samples[i].label;
    Vector peaks = Vector{} - INFINITY;
    for (int v = 0; v < vectors; ++v) {
      peaks = Most(density[v] = gaussians[v].LogDensity(Vector{} + label), peaks);
    }
    const float peak = AcrossLanes<Most>(peaks)[0];
    for (int v = 0; v < vectors; ++v) {
      density[v] = kPeak * Exp(density[v] - peak);
      share[v] = Vector{};
    }
    do {
      Vector joint{};
      for (int v = 0; v < vectors; ++v) joint += reach[v] * density[v];
      const float total = AcrossLanes<Add>(joint)[0];
      if (__builtin_expect(total > kLeastTotal, true)) {
        const float factor = kPeak / total * samples[i].weight;
        for (int v = 0; v < vectors; ++v) share[v] += factor * reach[v];
      } else {
        forest.TreePosterior(TeamOfOne(), tree, samples[i].log_reach + tree * leaves, label,
                             posterior);
        for (int l = 0; l < leaves; ++l) {
          sums[l].Add(double(samples[i].weight) * posterior[l], label - own[l].mean);
        }
      }
      reach += vectors;
    } while (++i < count && samples[i].label == label);
    for (int v = 0; v < vectors; ++v) {
      const Vector mass = share[v] * (density[v] / kPeak);
      moments[v].Add(mass, label - gaussians[v].mean);
    }
  }
  for (int l = 0; l < leaves; ++l) {
    sums[l].mass += moments[l / kLanes].mass[l % kLanes];
    sums[l].first += moments[l / kLanes].first[l % kLanes];
    sums[l].second += moments[l / kLanes].second[l % kLanes];
  }
}

}  // namespace

extern const LeafVectorCode INSTRUCTION_SET(LeafCode){ReadReach, SumMoments, kLanes};

}  // namespace caffe
