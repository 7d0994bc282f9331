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
  // Fixed, so that the order of the sums does not depend on the number of threads.
  constexpr int kShards = 2;
  const int trees = leaves->shape(1), per_tree = leaves->shape(2), count = trees * per_tree;
  const int lanes = code.lanes, samples = label.count(), groups = CeilDivide(samples, lanes);
  const size_t tree_size = size_t(groups) * per_tree * lanes, work_size = 4 * per_tree * lanes;
  float* const reach = ScratchFor(kTiles, trees * tree_size);  // T x groups x L x lanes
  float* const work = ScratchFor(kProducts, omp_get_max_threads() * work_size);
  // The samples that pad the last group weigh nothing.
  std::vector<float> labels(label.cpu_data(), label.cpu_data() + samples);
  std::vector<float> weights(weight.cpu_data(), weight.cpu_data() + samples);
  labels.resize(groups * lanes, labels.back());
  weights.resize(groups * lanes, 0);
  std::vector<Gaussian<float>> gaussians(count);
  std::vector<Moments<double>> sums(kShards * count);
  const float* const by_sample = log_reach.cpu_data();
  float *const mean = leaves->mutable_cpu_data(), *const variance = mean + count;

#pragma omp parallel
  {
#pragma omp for
    for (int group = 0; group < groups; ++group) {
      const Range own = Piece(samples, lanes, group);
      for (int t = 0; t < trees; ++t) {
        float* to = reach + t * tree_size + size_t(group) * per_tree * lanes;
        if (own.count < lanes) std::fill_n(to, per_tree * lanes, 0.f);
        Vectors().transpose(own.count, per_tree,
                            by_sample + size_t(own.first) * count + t * per_tree, count, to, lanes);
      }
    }
    for (int iteration = 0; iteration <= iterations; ++iteration) {
#pragma omp for
      for (int leaf = 0; leaf < count; ++leaf) {
        const Moments<double>&a = sums[leaf], &b = sums[count + leaf];  // All zero at first.
        Refit({a.mass + b.mass, a.first + b.first, a.second + b.second}, least, mean + leaf,
              variance + leaf);
        gaussians[leaf] = Gaussian<float>::Of(mean[leaf], variance[leaf]);
      }
#pragma omp for
      for (int item = 0; item < (iteration < iterations ? kShards * trees : 0); ++item) {
        const int tree = item % trees;
        const Range own = Piece(groups, CeilDivide(groups, kShards), item / trees);
        code.sum_moments({1, per_tree, &gaussians[tree * per_tree]}, own.first, own.count,
                         reach + tree * tree_size, labels.data(), weights.data(),
                         work + omp_get_thread_num() * work_size, &sums[item * per_tree]);
      }
    }
  }
}

}  // namespace caffe
