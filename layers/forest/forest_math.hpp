// One sample's likelihood under a forest, for host and device code alike.
// Throughout: N samples, T trees, L leaves a tree, and log_reach = ln P(leaf | sample).
#pragma once

#include <cmath>
#include <vector>

#include "caffe/layer.hpp"
#include "support/device.hpp"

namespace caffe {

template <typename Dtype>
HOST_DEVICE Dtype LogNormaliser(Dtype variance) {
  return Dtype(-0.5) * std::log(Dtype(2 * M_PI) * variance);
}

template <typename Dtype>
struct Leaves {
  int trees, leaves;
  const Dtype* mean;            // T x L
  const Dtype* variance;        // T x L
  const Dtype* log_normaliser;  // T x L

  HOST_DEVICE int count() const { return trees * leaves; }

  // Returns ln p_t(label), and leaves each leaf's share of p_t in `posterior`.
  template <typename Team>
  HOST_DEVICE Dtype TreeLogLikelihood(Team team, int tree, const Dtype* log_reach /* L */,
                                      Dtype label, Dtype* posterior /* L */) const {
    const int first = tree * leaves;
    Dtype peak = -INFINITY;
    for (int l : team.Share(leaves)) {
      const Dtype error = label - mean[first + l];
      posterior[l] =
          log_reach[l] + log_normaliser[first + l] - error * error / (2 * variance[first + l]);
      peak = posterior[l] > peak ? posterior[l] : peak;
    }
    peak = team.Max(peak);
    Dtype total = 0;
    for (int l : team.Share(leaves)) total += posterior[l] = std::exp(posterior[l] - peak);
    total = team.Sum(total);
    for (int l : team.Share(leaves)) posterior[l] /= total;
    return peak + std::log(total);
  }

  // Returns ln p(label), with every tree's results from TreeLogLikelihood.
  template <typename Team>
  HOST_DEVICE Dtype LogLikelihood(Team team, const Dtype* log_reach /* T x L */, Dtype label,
                                  Dtype* posterior /* T x L */, Dtype* by_tree /* T */) const {
    Dtype peak = -INFINITY;
    for (int t = 0; t < trees; ++t) {
      const Dtype value =
          TreeLogLikelihood(team, t, log_reach + t * leaves, label, posterior + t * leaves);
      if (team.leads()) by_tree[t] = value;
      peak = value > peak ? value : peak;
    }
    team.Sync();
    Dtype total = 0;
    for (int t = 0; t < trees; ++t) total += std::exp(by_tree[t] - peak);
    return peak + std::log(total / trees);
  }

  template <typename Team>
  HOST_DEVICE Dtype TreeMean(Team team, int tree, const Dtype* log_reach /* L */) const {
    Dtype sum = 0;
    for (int l : team.Share(leaves)) sum += std::exp(log_reach[l]) * mean[tree * leaves + l];
    return team.Sum(sum);
  }
};

template <typename Dtype>
struct FillLogNormalisers {
  int count;
  const Dtype* variance;
  Dtype* log_normaliser;

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int) const {
    for (int leaf : team.Share(count)) log_normaliser[leaf] = LogNormaliser(variance[leaf]);
  }
};

// Views a 2 x T x L blob of means and variances. The view lasts until the leaves or `scratch` change.
template <typename Device, typename Dtype>
Leaves<Dtype> ViewLeaves(const Blob<Dtype>* blob, Blob<Dtype>* scratch) {
  const int count = blob->count(1);
  scratch->Reshape({count});
  const Dtype* mean = Device::Read(blob);
  Device::ForEach(1, FillLogNormalisers<Dtype>{count, mean + count, Device::Write(scratch)});
  return {blob->shape(1), blob->shape(2), mean, mean + count, Device::Read(scratch)};
}

// Checks the bottoms that the layers after ForestRouting begin with: its two tops, then
// `per_sample` blobs of one value a sample.
template <typename Dtype>
void CheckForestBottoms(const std::string& layer, const std::vector<Blob<Dtype>*>& bottom,
                        int per_sample) {
  const Blob<Dtype>&routing = *bottom[0], &leaves = *bottom[1];
  LOG_IF(FATAL, routing.num_axes() != 3 ||
                    leaves.shape() != std::vector<int>({2, routing.shape(1), routing.shape(2)}))
      << "layer '" << layer << "': its first two bottoms must be the two tops of ForestRouting";
  for (int i = 2; i < 2 + per_sample && i < bottom.size(); ++i) {
    LOG_IF(FATAL, bottom[i]->count() != routing.shape(0))
        << "layer '" << layer << "': bottom " << i + 1 << " has " << bottom[i]->count()
        << " values for " << routing.shape(0) << " samples";
  }
}

// Keeps the solver away from a layer's first `blobs` blobs, whatever the prototxt says.
inline void HideFromSolver(int blobs, LayerParameter* layer) {
  while (layer->param_size() < blobs) layer->add_param();
  for (ParamSpec& spec : *layer->mutable_param()) {
    spec.set_lr_mult(0);
    spec.set_decay_mult(0);
  }
}

}  // namespace caffe
