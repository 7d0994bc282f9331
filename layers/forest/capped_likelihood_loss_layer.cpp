#include "forest/capped_likelihood_loss_layer.hpp"

#include <algorithm>
#include <numeric>

namespace caffe {
namespace {

// Equal labels have no spread, so a small one that suits their size stands in.
double LabelVariance(const std::vector<double>& labels) {
  const double mean = std::accumulate(labels.begin(), labels.end(), 0.0) / labels.size();
  double sum = 0;
  for (double label : labels) sum += (label - mean) * (label - mean);
  const bool all_equal = labels.front() == labels.back();
  return all_equal ? 1e-4 * std::max(mean * mean, 1.0) : sum / labels.size();
}

double Quantile(const std::vector<double>& sorted, double share) {
  const double position = share * (sorted.size() - 1);
  const double below = sorted[std::floor(position)], above = sorted[std::ceil(position)];
  return below + (above - below) * (position - std::floor(position));
}

}  // namespace

template <typename Dtype>
void CappedLikelihoodLossLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  const CappedLikelihoodParameter& param = this->layer_param_.capped_likelihood_param();
  REQUIRE(param.epsilon() >= 0) << "epsilon is a density, and cannot be negative";
  REQUIRE(!param.has_log_epsilon() || param.epsilon() == 0)
      << "give epsilon or log_epsilon, not both";
  REQUIRE(param.min_leaf_mass() >= 0) << "min_leaf_mass cannot be negative";
  REQUIRE(param.min_std_share() > 0 && param.min_std_share() <= 1)
      << "min_std_share must be above 0 and at most 1";
  if (this->layer_param_.loss_weight_size() == 0) this->layer_param_.add_loss_weight(1);
  HideFromSolver(1, &this->layer_param_);
  if (this->blobs_.empty()) this->blobs_.emplace_back(new Blob<Dtype>(std::vector<int>{1}));
}

template <typename Dtype>
void CappedLikelihoodLossLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  CheckForestBottoms(bottom, 2);
  const int samples = bottom[0]->shape(0);
  by_tree_.Reshape({samples, bottom[0]->shape(1)});
  kept_weight_.Reshape({samples});
  loss_.Reshape({samples});
  gradient_.ReshapeLike(*bottom[0]);
  if (this->phase_ == TRAIN) leaf_update_.Reshape(*bottom[0]);
  top[0]->Reshape(std::vector<int>());
}

template <typename Dtype>
void CappedLikelihoodLossLayer<Dtype>::Start(const Blob<Dtype>& labels, Blob<Dtype>* leaves) {
  started_ = true;
  std::vector<double> sorted(labels.cpu_data(), labels.cpu_data() + labels.count());
  std::sort(sorted.begin(), sorted.end());
  Dtype& label_variance = this->blobs_[0]->mutable_cpu_data()[0];
  if (label_variance == 0) label_variance = LabelVariance(sorted);

  const int count = leaves->count(1), per_tree = leaves->shape(2);
  Dtype* mean = leaves->mutable_cpu_data();
  Dtype* variance = mean + count;
  const bool as_created = std::count(mean, mean + count, 0) == count &&
                          std::count(variance, variance + count, 1) == count;
  if (!as_created) return;
  for (int leaf = 0; leaf < count; ++leaf) {
    mean[leaf] = Quantile(sorted, (leaf % per_tree + 0.5) / per_tree);
    variance[leaf] = label_variance;
  }
}

DEFINE_PORTABLE_LAYER(CappedLikelihoodLoss);

}  // namespace caffe
