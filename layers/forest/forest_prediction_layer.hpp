// What the forest predicts. With P = P(leaf | sample), and sums over all trees' leaves:
//
//   bottom[0]  N x T x L  ln P
//   bottom[1]  2 x T x L  the leaves
//   bottom[2]  N          labels y (only for top[3])
//   top[0]     N          mean            (1/T) sum P mu, or forest_prediction_param's quantile
//   top[1]     N          variance        (1/T) sum P (var + (mu - mean)^2)
//   top[2]     N          entropy         (1/T) sum P (ln(2 pi var) + 1) / 2
//   top[3]     N          log-likelihood  ln (1/T) sum P N(y; mu, var)
//
// Tops after the first are optional. Each has a gradient by ln P, so a loss can be put on any. None
// reaches the leaves, which only CappedLikelihoodLoss moves.
#pragma once

#include "forest/forest_blobs.hpp"
#include "support/portable_layer.hpp"

namespace caffe {

// What the backward pass needs of a sample. A later layer may overwrite the tops.
template <typename Dtype>
struct Predicted {
  Dtype mean, estimate, log_likelihood;
};

template <typename Dtype>
struct PredictSample {
  Leaves<Dtype> forest;
  Dtype quantile;          // 0 for the mean
  const Dtype* log_reach;  // N x T x L
  const Dtype* label;      // N, or null
  Dtype* posterior;        // N x T x L, scratch
  Dtype* by_tree;          // N x T, scratch
  Predicted<Dtype>* kept;  // N
  Dtype* outputs[4];       // N each, or null: the tops

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int i) const {
    const Dtype* reach = log_reach + i * forest.count();
    Dtype mean = 0, variance = 0, entropy = 0;
    for (int t = 0; t < forest.trees; ++t) {
      mean += forest.TreeMean(team, t, reach + t * forest.leaves) / forest.trees;
    }
    for (int leaf : team.Share(forest.count())) {
      const Dtype share = Exp(reach[leaf]) / forest.trees;
      const Gaussian<Dtype> gaussian = forest.gaussians[leaf];
      const Dtype offset = gaussian.mean - mean;
      variance += share * (gaussian.variance() + offset * offset);
      entropy += share * (Dtype(0.5) - gaussian.log_normaliser);
    }
    Dtype* scratch = posterior + i * forest.count();
    const Dtype estimate =
        quantile > 0 ? forest.Quantile(team, reach, quantile, mean, scratch) : mean;
    team.Sync();
    const Dtype results[4] = {
        estimate, team.Sum(variance), team.Sum(entropy),
        label ? forest.LogLikelihood(team, reach, label[i], scratch, by_tree + i * forest.trees)
              : 0};
    if (!team.leads()) return;
    kept[i] = {mean, estimate, results[3]};
    for (int top = 0; top < 4; ++top) {
      if (outputs[top]) outputs[top][i] = results[top];
    }
  }
};

template <typename Dtype>
struct PredictionGradient {
  Leaves<Dtype> forest;
  bool of_quantile;
  const Dtype* log_reach;        // N x T x L
  const Dtype* label;            // N, or null
  const Predicted<Dtype>* kept;  // N
  Dtype* reach_diff;             // N x T x L
  const Dtype* top_diffs[4];     // N each, or null

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int i) const {
    const Dtype* reach = log_reach + i * forest.count();
    const Predicted<Dtype> own = kept[i];
    Dtype diffs[4], density = 0;
    for (int top = 0; top < 4; ++top) diffs[top] = top_diffs[top] ? top_diffs[top][i] : 0;
    if (of_quantile) {
      for (int leaf : team.Share(forest.count())) {
        density += Exp(reach[leaf] + forest.gaussians[leaf].LogDensity(own.estimate));
      }
      density = team.Sum(density) / forest.trees;
    }
    for (int leaf : team.Share(forest.count())) {
      const Gaussian<Dtype> gaussian = forest.gaussians[leaf];
      const Dtype offset = gaussian.mean - own.mean;
      // A quantile moves so that the share below it stays. Between far leaves it has no slope.
      const Dtype estimate = !of_quantile  ? gaussian.mean
                             : density > 0 ? -gaussian.Below(own.estimate) / density
                                           : 0;
      // The mean's move leaves the variance as it is, to first order.
      Dtype slope = Exp(reach[leaf]) *
                    (diffs[0] * estimate + diffs[1] * (gaussian.variance() + offset * offset) +
                     diffs[2] * (Dtype(0.5) - gaussian.log_normaliser));
      if (diffs[3] != 0) {
        slope += diffs[3] * Exp(reach[leaf] + gaussian.LogDensity(label[i]) - own.log_likelihood);
      }
      reach_diff[i * forest.count() + leaf] = slope / forest.trees;
    }
  }
};

template <typename Dtype>
class ForestPredictionLayer : public Layer<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit ForestPredictionLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "ForestPrediction"; }
  int MinBottomBlobs() const override { return 2; }
  int MaxBottomBlobs() const override { return 3; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 4; }
  bool AllowForceBackward(int bottom) const override { return bottom == 0; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;
  void Backward_gpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& bottom, const Blobs& top) {
    PredictSample<Dtype> task{ViewLeaves<Device>(bottom[1], &gaussians_),
                              Dtype(this->layer_param_.forest_prediction_param().quantile()),
                              Device::Read(bottom[0]),
                              top.size() > 3 ? Device::Read(bottom[2]) : nullptr,
                              Device::Write(&posterior_),
                              Device::Write(&by_tree_),
                              reinterpret_cast<Predicted<Dtype>*>(Device::Write(&kept_)),
                              {}};
    for (int i = 0; i < top.size(); ++i) task.outputs[i] = Device::Write(top[i]);
    Device::ForEach(bottom[0]->shape(0), task);
  }

  // With the leaves as they were in the forward pass, since the loss may have moved them.
  template <typename Device>
  void BackwardOn(const Blobs& top, bool down, const Blobs& bottom) {
    if (!down) return;
    PredictionGradient<Dtype> task{LeavesIn<Device>(&gaussians_, bottom[1]),
                                   this->layer_param_.forest_prediction_param().has_quantile(),
                                   Device::Read(bottom[0]),
                                   top.size() > 3 ? Device::Read(bottom[2]) : nullptr,
                                   reinterpret_cast<const Predicted<Dtype>*>(Device::Read(&kept_)),
                                   Device::WriteDiff(bottom[0]),
                                   {}};
    for (int i = 0; i < top.size(); ++i) task.top_diffs[i] = Device::ReadDiff(top[i]);
    Device::ForEach(bottom[0]->shape(0), task);
  }

  Blob<Dtype> gaussians_, posterior_, by_tree_, kept_;
};

}  // namespace caffe
