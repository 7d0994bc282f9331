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

#include "forest/forest_blobs.hpp"
#include "support/portable_layer.hpp"

namespace caffe {

template <typename Dtype>
struct RouteSample {
  int trees, leaves, feature_count;
  const Dtype* index;     // T x S
  const Dtype* features;  // N x F
  Dtype* branch;          // N x T x 2S: P(node n + 1 | its parent)
  Dtype* by_node;         // N x T x 2S, scratch
  Dtype* log_reach;       // N x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const int splits = leaves - 1, first = sample * trees * 2 * splits;
    Dtype* __restrict chance = branch + first, * __restrict log_chance = by_node + first;
    // log_reach is free until the last level.
    Dtype* __restrict own_features = log_reach + sample * trees * leaves;
    for (int node : team.Share(trees * splits)) {
      own_features[node] = features[sample * feature_count + int(index[node])];
    }
    for (int node : team.Share(trees * splits)) {
      const Dtype feature = own_features[node], odds = Exp(-std::abs(feature));
      const Dtype likelier = 1 / (1 + odds), log_likelier = -LogOnePlus(odds);
      chance[2 * node] = feature < 0 ? odds * likelier : likelier;
      chance[2 * node + 1] = feature < 0 ? likelier : odds * likelier;
      log_chance[2 * node] = log_likelier + (feature < 0 ? feature : 0);
      log_chance[2 * node + 1] = log_likelier - (feature < 0 ? 0 : feature);
    }
    // Down the trees a level at a time, each node adds its parent's log-probability to its own.
    for (int width = 2; width <= leaves; width *= 2) {
      team.Sync();
      for (int t = 0; t < trees; ++t) {
        Dtype* own = by_node + first + t * 2 * splits + width - 2;
        Dtype* out = width < leaves ? own : log_reach + (sample * trees + t) * leaves;
        for (int i : team.Share(width / 2)) {
          const Dtype parent = width > 2 ? own[i - width / 2] : 0;
          const Dtype left = own[2 * i] + parent, right = own[2 * i + 1] + parent;
          out[2 * i] = left, out[2 * i + 1] = right;
        }
      }
    }
  }
};

template <typename Dtype>
struct RouteGradient {
  int trees, leaves, feature_count;
  const Dtype* index;       // T x S
  const Dtype* branch;      // N x T x 2S
  const Dtype* reach_diff;  // N x T x L
  Dtype* by_node;           // N x T x 2S, scratch: the sum of reach_diff below node n
  Dtype* feature_diff;      // N x F

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int sample) const {
    const int splits = leaves - 1;
    Dtype* diff = feature_diff + sample * feature_count;
    for (int f : team.Share(feature_count)) diff[f] = 0;
    // Trees share features, so they add in turn; within a tree no two nodes collide.
    for (int t = 0; t < trees; ++t) {
      const int first = (sample * trees + t) * 2 * splits;
      const Dtype* below = reach_diff + (sample * trees + t) * leaves;
      for (int width = leaves / 2; width > 0; width /= 2) {
        team.Sync();
        for (int i : team.Share(width)) {
          const int node = width - 1 + i;
          const Dtype left = below[2 * i], right = below[2 * i + 1];
          by_node[first + node] = left + right;
          diff[int(index[t * splits + node])] +=
              left * branch[first + 2 * node + 1] - right * branch[first + 2 * node];
        }
        below = by_node + first + width - 1;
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
                                       Device::Write(&branch_), Device::Write(&by_node_),
                                       Device::Write(top[0])});
  }

  template <typename Device>
  void BackwardOn(const Blobs& top, bool down, const Blobs& bottom) {
    if (!down) return;
    Device::ForEach(bottom[0]->shape(0),
                    RouteGradient<Dtype>{trees_, leaves_, bottom[0]->count(1),
                                         Device::Read(this->blobs_[0].get()),
                                         Device::Read(&branch_), Device::ReadDiff(top[0]),
                                         Device::Write(&by_node_), Device::WriteDiff(bottom[0])});
  }

  void DrawFeatures(int feature_count);

  int trees_, leaves_;
  Blob<Dtype> branch_, by_node_;
};

}  // namespace caffe
