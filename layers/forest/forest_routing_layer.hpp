// Routes each sample softly through T trees of L = 2^(depth - 1) leaves and S = L - 1 split nodes.
//
// Node n of tree t goes left, to node 2n + 1, with probability sigmoid(feature[index[t][n]]).
// A leaf's probability is the product along its path.
//
//   bottom[0]  N x F      features (later axes are flattened)
//   top[0]     N x T x L  ln P(leaf | sample)
//   top[1]     2 x T x L  the leaves' means and variances: blobs[1] itself, not a copy
//   blobs[0]   T x S      index, distinct within a tree, drawn once
//   blobs[1]   2 x T x L  the leaves, which CappedLikelihoodLoss trains through top[1]
#pragma once

#include "forest/forest_math.hpp"

namespace caffe {

template <typename Dtype>
struct RouteSample {
  int trees, leaves, feature_count;
  const Dtype* index;     // T x S
  const Dtype* features;  // N x F
  Dtype* log_branch;      // N x T x 2S: ln P(node n + 1 | its parent)
  Dtype* log_reach;       // N x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const int splits = leaves - 1;
    Dtype* branch = log_branch + sample * trees * 2 * splits;
    for (int node : team.Share(trees * splits)) {
      const Dtype feature = features[sample * feature_count + int(index[node])];
      const Dtype softplus = std::log1p(std::exp(-std::abs(feature)));
      branch[2 * node] = (feature < 0 ? feature : 0) - softplus;
      branch[2 * node + 1] = (feature > 0 ? -feature : 0) - softplus;
    }
    team.Sync();
    for (int t = 0; t < trees; ++t, branch += 2 * splits) {
      for (int l : team.Share(leaves)) {
        Dtype sum = 0;
        for (int node = splits + l; node > 0; node = (node - 1) / 2) sum += branch[node - 1];
        log_reach[(sample * trees + t) * leaves + l] = sum;
      }
    }
  }
};

template <typename Dtype>
struct RouteGradient {
  int trees, leaves, feature_count;
  const Dtype* index;       // T x S
  const Dtype* log_branch;  // N x T x 2S
  const Dtype* reach_diff;  // N x T x L
  Dtype* feature_diff;      // N x F

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const int splits = leaves - 1;
    Dtype* diff = feature_diff + sample * feature_count;
    for (int f : team.Share(feature_count)) diff[f] = 0;
    for (int t = 0; t < trees; ++t) {
      // Trees share features, so they add in turn; within a tree no two nodes collide.
      team.Sync();
      const Dtype* branch = log_branch + (sample * trees + t) * 2 * splits;
      const Dtype* by_leaf = reach_diff + (sample * trees + t) * leaves;
      for (int node : team.Share(splits)) {
        int first = node, below = 1;
        for (; first < splits; first = 2 * first + 1) below *= 2;
        Dtype left = 0, right = 0;
        for (int l = first - splits; l < first - splits + below / 2; ++l) {
          left += by_leaf[l];
          right += by_leaf[l + below / 2];
        }
        diff[int(index[t * splits + node])] +=
            left * std::exp(branch[2 * node + 1]) - right * std::exp(branch[2 * node]);
      }
    }
  }
};

template <typename Dtype>
class ForestRoutingLayer : public Layer<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit ForestRoutingLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "ForestRouting"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 2; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;
  void Backward_gpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& bottom, const Blobs& top) {
    Device::ForEach(bottom[0]->shape(0),
                    RouteSample<Dtype>{trees_, leaves_, bottom[0]->count(1),
                                       Device::Read(this->blobs_[0].get()), Device::Read(bottom[0]),
                                       Device::Write(&log_branch_), Device::Write(top[0])});
  }

  template <typename Device>
  void BackwardOn(const Blobs& top, const Blobs& bottom) {
    Device::ForEach(
        bottom[0]->shape(0),
        RouteGradient<Dtype>{trees_, leaves_, bottom[0]->count(1),
                             Device::Read(this->blobs_[0].get()), Device::Read(&log_branch_),
                             Device::ReadDiff(top[0]), Device::WriteDiff(bottom[0])});
  }

  void DrawFeatures(int feature_count);

  int trees_, leaves_;
  Blob<Dtype> log_branch_;
};

}  // namespace caffe
