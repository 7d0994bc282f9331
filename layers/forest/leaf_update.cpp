#include "forest/leaf_update.hpp"

#include "engine/cpu/tiling.hpp"
#include "forest/leaf_vector_code.hpp"
#include "support/instruction_set.hpp"

namespace caffe {

extern const LeafVectorCode kBaselineLeafCode, kAvx2LeafCode, kAvx512LeafCode;

void UpdateLeavesOnVectors(const Blob<float>& log_reach, const Blob<float>& label,
                           const Blob<float>& weight, int iterations, LeafLimits least,
                           Blob<float>* leaves) {
  static const LeafVectorCode& code = FOR_THIS_CPU(LeafCode);
  const int trees = leaves->shape(1), per_tree = leaves->shape(2), count = trees * per_tree;
  const float *const labels = label.cpu_data(), *const weights = weight.cpu_data();
  const float* const by_sample = log_reach.cpu_data();
  // By the label's bits, which order even NaN, and then by place.
  std::vector<uint64_t> order;
  for (size_t i = 0; i < label.count(); ++i) {
    if (weights[i] != 0)
      order.push_back(uint64_t(__builtin_bit_cast(uint32_t, labels[i])) << 32 | i);
  }
  std::sort(order.begin(), order.end());
  std::vector<LeafSample> samples;
  for (uint32_t i : order)
    samples.push_back({labels[i], weights[i], by_sample + size_t(i) * count});

  const size_t padded = CeilDivide(per_tree, code.lanes) * code.lanes;
  const ThreadScratch reach(kTiles, samples.size() * padded), work(kProducts, code.kWork * padded);
  std::vector<Gaussian<float>> gaussians(count);
  std::vector<Moments<double>> sums(count);
  float *const mean = leaves->mutable_cpu_data(), *const variance = mean + count;
#pragma omp parallel for
  for (int tree = 0; tree < trees; ++tree) {
    const int first = tree * per_tree;
    code.read_reach(tree, per_tree, samples.data(), samples.size(), reach.own());
    for (int iteration = 0; iteration < iterations; ++iteration) {
      for (int l = first; l < first + per_tree; ++l) {
        gaussians[l] = Gaussian<float>::Of(mean[l], variance[l]);
      }
      code.sum_moments({trees, per_tree, gaussians.data()}, tree, samples.data(), samples.size(),
                       reach.own(), work.own(), &sums[first]);
      for (int l = first; l < first + per_tree; ++l) Refit(sums[l], least, mean + l, variance + l);
    }
  }
}

}  // namespace caffe
