// The forest's loss, (1/N) sum_i w_i loss_i with w_i = v_i [p(y_i) > epsilon], where loss_i is
//
//   FOREST_LIKELIHOOD  -ln p(y_i)
//   TREE_LIKELIHOOD    -(1/T) sum_t ln p_t(y_i)
//   SQUARED_ERROR      (1/T) sum_t (tree t's mean - y_i)^2 / (2 label variance)
//
// In TRAIN it also starts the leaves, and updates them with the same w (leaf_update.hpp).
//
//   bottom[0]  N x T x L  ln P(leaf | sample)
//   bottom[1]  2 x T x L  the leaves; written in place
//   bottom[2]  N          labels y
//   bottom[3]  N          sample weights v (optional)
//   bottom[4]  any        labels to spread new leaves over (optional; else the first batch's)
//   top[0]     scalar     the loss
//   blobs[0]   1          the variance of those labels: the scale of the floor and of squared error
#pragma once

#include "forest/leaf_update.hpp"
#include "support/portable_layer.hpp"
#include "support/resumable.hpp"

namespace caffe {

template <typename Dtype>
struct SampleLoss {
  Leaves<Dtype> forest;
  CappedLikelihoodParameter::Objective objective;
  Dtype log_epsilon;
  const Dtype* label_variance;  // 1
  const Dtype* log_reach;       // N x T x L
  const Dtype* label;           // N
  const Dtype* weight;          // N, or null
  Dtype* by_tree;               // N x T, scratch
  Dtype* kept_weight;           // N: w
  Dtype* loss;                  // N: w loss
  Dtype* gradient;              // N x T x L: of w loss, by log_reach

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int i) const {
    const int trees = forest.trees, leaves = forest.leaves;
    const Dtype* reach = log_reach + i * forest.count();
    Dtype* slope = gradient + i * forest.count();  // First holds the posteriors.
    Dtype* tree_log_likelihood = by_tree + i * trees;
    const Dtype log_likelihood =
        forest.LogLikelihood(team, reach, label[i], slope, tree_log_likelihood);
    // Written so that NaN is kept: the cap must not hide a diverged net.
    const Dtype w = log_likelihood <= log_epsilon ? 0 : weight ? weight[i] : 1;

    Dtype sum = 0;
    for (int t = 0; t < trees; ++t, reach += leaves, slope += leaves) {
      if (objective == CappedLikelihoodParameter::SQUARED_ERROR) {
        const Dtype scale = label_variance[0] > 0 ? label_variance[0] : 1;
        const Dtype error = forest.TreeMean(team, t, reach) - label[i];
        sum += error * error / (2 * scale);
        for (int l : team.Share(leaves)) {
          slope[l] =
              w / trees * error / scale * Exp(reach[l]) * forest.gaussians[t * leaves + l].mean;
        }
      } else {
        const Dtype own = objective == CappedLikelihoodParameter::TREE_LIKELIHOOD
                              ? tree_log_likelihood[t]
                              : log_likelihood;
        sum -= own;
        const Dtype factor = -w / trees * Exp(tree_log_likelihood[t] - own);
        for (int l : team.Share(leaves)) slope[l] *= factor;
      }
    }
    if (!team.leads()) return;
    kept_weight[i] = w;
    loss[i] = w * sum / trees;
  }
};

template <typename Dtype>
struct MeanLoss {
  int samples;
  const Dtype* loss;  // N
  Dtype* mean;        // 1

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int) const {
    Dtype sum = 0;
    for (int i : team.Share(samples)) sum += loss[i];
    sum = team.Sum(sum);
    if (team.leads()) mean[0] = sum / samples;
  }
};

template <typename Dtype>
struct ScaleGradient {
  int samples, leaf_count;
  const Dtype* loss_weight;  // 1
  const Dtype* gradient;     // N x T x L
  Dtype* reach_diff;         // N x T x L

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int i) const {
    const Dtype scale = loss_weight[0] / samples;
    for (int leaf : team.Share(leaf_count)) {
      reach_diff[i * leaf_count + leaf] = scale * gradient[i * leaf_count + leaf];
    }
  }
};

template <typename Dtype>
class CappedLikelihoodLossLayer : public Layer<Dtype>, public Resumable<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit CappedLikelihoodLossLayer(const LayerParameter& param)
      : Layer<Dtype>(param), leaf_update_(param.capped_likelihood_param()) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "CappedLikelihoodLoss"; }
  int MinBottomBlobs() const override { return 3; }
  int MaxBottomBlobs() const override { return 5; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AutoTopBlobs() const override { return true; }
  bool AllowForceBackward(int bottom) const override { return bottom == 0; }
  void Resume(int batches) override { leaf_update_.Resume(batches); }
  Blobs pending() override { return leaf_update_.pending(); }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;
  void Backward_gpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& bottom, const Blobs& top) {
    const CappedLikelihoodParameter& param = this->layer_param_.capped_likelihood_param();
    const bool training = this->phase_ == TRAIN;
    if (training && !started_) Start(*bottom[bottom.size() > 4 ? 4 : 2], bottom[1]);
    const Blob<Dtype>* label_variance = this->blobs_[0].get();
    const int samples = bottom[0]->shape(0);
    const Dtype log_epsilon =
        param.has_log_epsilon() ? param.log_epsilon() : std::log(param.epsilon());
    Device::ForEach(samples,
                    SampleLoss<Dtype>{ViewLeaves<Device>(bottom[1], &gaussians_), param.objective(),
                                      log_epsilon, Device::Read(label_variance),
                                      Device::Read(bottom[0]), Device::Read(bottom[2]),
                                      bottom.size() > 3 ? Device::Read(bottom[3]) : nullptr,
                                      Device::Write(&by_tree_), Device::Write(&kept_weight_),
                                      Device::Write(&loss_), Device::Write(&gradient_)});
    Device::ForEach(1, MeanLoss<Dtype>{samples, Device::Read(&loss_), Device::Write(top[0])});
    // Here, not in the backward pass, which Caffe skips when everything below is frozen.
    if (training) {
      leaf_update_.template AddBatch<Device>(bottom[0], bottom[2], &kept_weight_, label_variance,
                                             bottom[1]);
    }
  }

  template <typename Device>
  void BackwardOn(const Blobs& top, bool down, const Blobs& bottom) {
    if (!down) return;
    const int samples = bottom[0]->shape(0);
    Device::ForEach(samples,
                    ScaleGradient<Dtype>{samples, bottom[0]->count(1), Device::ReadDiff(top[0]),
                                         Device::Read(&gradient_), Device::WriteDiff(bottom[0])});
  }

  // Measures the labels and spreads the leaves over them, unless loaded weights have done so.
  void Start(const Blob<Dtype>& labels, Blob<Dtype>* leaves);

  bool started_ = false;
  LeafUpdate<Dtype> leaf_update_;
  Blob<Dtype> gaussians_, by_tree_, kept_weight_, loss_, gradient_;
};

}  // namespace caffe
