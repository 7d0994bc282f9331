// The leaves' update, which needs no step size. With the routing of M samples held fixed:
//
//   z[i,l] = w_i P[i,l] N(y_i; mean_l, variance_l) / p_t(y_i)
//   mean_l = sum_i z y_i / sum_i z      variance_l = max(floor, sum_i z (y_i - mean_l)^2 / sum_i z)
//
// This is EM, so no iteration lowers a tree's weighted likelihood.
#pragma once

#include "forest/forest_math.hpp"

namespace caffe {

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
    forest.TreeLogLikelihood(team, item % forest.trees, log_reach + first,
                             label[item / forest.trees], posterior + first);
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
  double floor_share;
  Dtype* leaves;  // 2 x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int leaf) const {
    // Moments about the old mean, in double, lose nothing to cancellation.
    const double old_mean = leaves[leaf];
    double mass = 0, first = 0, second = 0;
    for (int i : team.Share(samples)) {
      const double z = double(weight[i]) * posterior[i * leaf_count + leaf];
      const double offset = label[i] - old_mean;
      mass += z;
      first += z * offset;
      second += z * offset * offset;
    }
    mass = team.Sum(mass);
    const double shift = team.Sum(first) / mass;
    const double variance = team.Sum(second) / mass - shift * shift;
    // Below this mass, float posteriors have lost their precision: the leaf keeps its values.
    if (!team.leads() || !(mass > 1e-30)) return;
    const double floor = floor_share * label_variance[0];
    leaves[leaf] = old_mean + shift;
    leaves[leaf_count + leaf] = variance > floor ? variance : floor;
  }
};

// Collects batches on the device, and updates the leaves once it has enough.
template <typename Dtype>
class LeafUpdate {
 public:
  explicit LeafUpdate(const CappedLikelihoodParameter& param) : param_(param) {}

  template <typename Device>
  void AddBatch(const Blob<Dtype>* log_reach, const Blob<Dtype>* label, const Blob<Dtype>* weight,
                const Blob<Dtype>* label_variance, Blob<Dtype>* leaves) {
    const int batches = param_.leaf_update_batches();
    if (batches == 0) return;
    const int batch_size = label->count();
    if (label_.count() != batches * batch_size) {
      label_.Reshape({batches, batch_size});
      weight_.ReshapeLike(label_);
      log_reach_.Reshape({batches, log_reach->count()});
      posterior_.ReshapeLike(log_reach_);
      collected_ = 0;
    }
    Collect<Device>(log_reach, &log_reach_);
    Collect<Device>(label, &label_);
    Collect<Device>(weight, &weight_);
    if (++collected_ < batches) return;
    collected_ = 0;
    for (int i = 0; i < param_.leaf_update_iterations(); ++i) Iterate<Device>(label_variance, leaves);
  }

 private:
  template <typename Device>
  void Collect(const Blob<Dtype>* batch, Blob<Dtype>* buffer) {
    const int count = batch->count();
    caffe_copy(count, Device::Read(batch), Device::Write(buffer) + collected_ * count);
  }

  template <typename Device>
  void Iterate(const Blob<Dtype>* label_variance, Blob<Dtype>* leaves) {
    const Leaves<Dtype> forest = ViewLeaves<Device>(leaves, &log_normaliser_);
    const int samples = label_.count();
    Device::ForEach(samples * forest.trees,
                    AssignToLeaves<Dtype>{forest, Device::Read(&log_reach_), Device::Read(&label_),
                                          Device::Write(&posterior_)});
    Device::ForEach(
        forest.count(),
        RefitLeaf<Dtype>{samples, forest.count(), Device::Read(&posterior_), Device::Read(&label_),
                         Device::Read(&weight_), Device::Read(label_variance),
                         param_.min_std_share() * param_.min_std_share(), Device::Write(leaves)});
  }

  const CappedLikelihoodParameter param_;
  int collected_ = 0;
  Blob<Dtype> log_reach_, label_, weight_, posterior_, log_normaliser_;
};

}  // namespace caffe
