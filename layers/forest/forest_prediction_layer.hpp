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
// Tops after the first are optional. The layer has no gradient.
#pragma once

#include "forest/forest_blobs.hpp"

namespace caffe {

template <typename Dtype>
struct PredictSample {
  Leaves<Dtype> forest;
  Dtype quantile;          // 0 for the mean
  const Dtype* log_reach;  // N x T x L
  const Dtype* label;      // N, or null
  Dtype* posterior;        // N x T x L, scratch
  Dtype* by_tree;          // N x T, scratch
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
    for (int top = 0; top < 4; ++top) {
      if (outputs[top] && team.leads()) outputs[top][i] = results[top];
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
  bool AllowForceBackward(int) const override { return false; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& bottom, const Blobs& top) {
    PredictSample<Dtype> task{ViewLeaves<Device>(bottom[1], &gaussians_),
                              Dtype(this->layer_param_.forest_prediction_param().quantile()),
                              Device::Read(bottom[0]),
                              top.size() > 3 ? Device::Read(bottom[2]) : nullptr,
                              Device::Write(&posterior_),
                              Device::Write(&by_tree_),
                              {}};
    for (int i = 0; i < top.size(); ++i) task.outputs[i] = Device::Write(top[i]);
    Device::ForEach(bottom[0]->shape(0), task);
  }

  Blob<Dtype> gaussians_, posterior_, by_tree_;
};

}  // namespace caffe
