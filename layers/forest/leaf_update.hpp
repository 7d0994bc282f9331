// The leaves' update, which needs no step size. With the routing of M samples held fixed:
//
//   z[i,l] = w_i P[i,l] N(y_i; mean_l, variance_l) / p_t(y_i)
//   mean_l = sum_i z y_i / sum_i z      variance_l = max(floor, sum_i z (y_i - mean_l)^2 / sum_i z)
//
// A leaf whose mass, sum_i z, is below min_leaf_mass keeps its values. The update divides by the
// mass, so otherwise a pace of children would drag every adult leaf down to their ages.
//
// This is EM, on some of the leaves, so no iteration lowers a tree's weighted likelihood.
#pragma once

#include <type_traits>

#include "forest/forest_blobs.hpp"

namespace caffe {

struct LeafLimits {
  double variance, mass;  // The least of each.
};

template <typename Dtype>
HOST_DEVICE void Refit(const Moments<double>& sums, LeafLimits least, Dtype* mean,
                       Dtype* variance) {
  // Below 1e-25, float posteriors have lost their precision.
  if (!(sums.mass >= least.mass && sums.mass > 1e-25)) return;
  const double shift = sums.first / sums.mass, spread = sums.second / sums.mass - shift * shift;
  *mean += shift;
  *variance = spread > least.variance ? spread : least.variance;
}

// All iterations at once on the CPU's vector unit. The tasks below are its reference, and serve
// double and the GPU.
void UpdateLeavesOnVectors(const Blob<float>& log_reach, const Blob<float>& label,
                           const Blob<float>& weight, int iterations, LeafLimits least,
                           Blob<float>* leaves);

// One item is one sample in one tree.
template <typename Dtype>
struct AssignToLeaves {
  Leaves<Dtype> forest;
  const Dtype* log_reach;  // M x T x L
  const Dtype* label;      // M
  Dtype* posterior;        // M x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int item) const {
    const int first = item * forest.leaves;
    forest.TreePosterior(team, item % forest.trees, log_reach + first, label[item / forest.trees],
                         posterior + first);
  }
};

// One item is one leaf.
template <typename Dtype>
struct RefitLeaf {
  int samples, leaf_count;
  const Dtype* posterior;       // M x T x L
  const Dtype* label;           // M
  const Dtype* weight;          // M
  const Dtype* label_variance;  // 1
  double floor_share, least_mass;
  Dtype* leaves;  // 2 x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int leaf) const {
    const double old_mean = leaves[leaf];
    Moments<double> sums;
    for (int i : team.Share(samples)) {
      sums.Add(double(weight[i]) * posterior[i * leaf_count + leaf], label[i] - old_mean);
    }
    sums = {team.Sum(sums.mass), team.Sum(sums.first), team.Sum(sums.second)};
    if (team.leads()) {
      Refit(sums, {floor_share * label_variance[0], least_mass}, leaves + leaf,
            leaves + leaf_count + leaf);
    }
  }
};

// Collects batches on the device, and updates the leaves once it has enough.
template <typename Dtype>
class LeafUpdate {
 public:
  explicit LeafUpdate(const CappedLikelihoodParameter& param) : param_(param) {}

  // Makes room for batches like this one. Those of another size are dropped.
  void Reshape(const Blob<Dtype>& log_reach) {
    const int batches = param_.leaf_update_batches();
    if (log_reach_.count() == batches * log_reach.count()) return;
    label_.Reshape({batches, log_reach.shape(0)});
    weight_.ReshapeLike(label_);
    log_reach_.Reshape({batches, log_reach.count()});
    posterior_.ReshapeLike(log_reach_);
    collected_ = 0;
  }

  void Resume(int batches) { collected_ = label_.count() ? batches % label_.shape(0) : 0; }
  std::vector<Blob<Dtype>*> pending() {
    if (label_.count() == 0) return {};
    return {&log_reach_, &label_, &weight_};
  }

  template <typename Device>
  void AddBatch(const Blob<Dtype>* log_reach, const Blob<Dtype>* label, const Blob<Dtype>* weight,
                const Blob<Dtype>* label_variance, Blob<Dtype>* leaves) {
    const int batches = param_.leaf_update_batches();
    if (batches == 0) return;
    Collect<Device>(log_reach, &log_reach_);
    Collect<Device>(label, &label_);
    Collect<Device>(weight, &weight_);
    if (++collected_ < batches) return;
    collected_ = 0;
    const int iterations = param_.leaf_update_iterations();
    if constexpr (std::is_same_v<Device, Cpu> && std::is_same_v<Dtype, float>) {
      UpdateLeavesOnVectors(log_reach_, label_, weight_, iterations,
                            {floor_share() * label_variance->cpu_data()[0], param_.min_leaf_mass()},
                            leaves);
    } else {
      for (int i = 0; i < iterations; ++i) Iterate<Device>(label_variance, leaves);
    }
  }

 private:
  double floor_share() const { return param_.min_std_share() * param_.min_std_share(); }

  template <typename Device>
  void Collect(const Blob<Dtype>* batch, Blob<Dtype>* buffer) {
    const int count = batch->count();
    caffe_copy(count, Device::Read(batch), Device::Write(buffer) + collected_ * count);
  }

  template <typename Device>
  void Iterate(const Blob<Dtype>* label_variance, Blob<Dtype>* leaves) {
    const Leaves<Dtype> forest = ViewLeaves<Device>(leaves, &gaussians_);
    const int samples = label_.count();
    Device::ForEach(samples * forest.trees,
                    AssignToLeaves<Dtype>{forest, Device::Read(&log_reach_), Device::Read(&label_),
                                          Device::Write(&posterior_)});
    Device::ForEach(
        forest.count(),
        RefitLeaf<Dtype>{samples, forest.count(), Device::Read(&posterior_), Device::Read(&label_),
                         Device::Read(&weight_), Device::Read(label_variance), floor_share(),
                         param_.min_leaf_mass(), Device::Write(leaves)});
  }

  const CappedLikelihoodParameter param_;
  int collected_ = 0;
  Blob<Dtype> log_reach_, label_, weight_, posterior_, gaussians_;
};

}  // namespace caffe
