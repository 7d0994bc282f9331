// One sample's likelihood under a forest, for host and device code alike.
// Throughout: N samples, T trees, L leaves a tree, and log_reach = ln P(leaf | sample).
#pragma once

#include <cmath>

#include "support/elementary.hpp"

namespace caffe {

template <typename Dtype>
struct Gaussian {
  Dtype mean, half_precision, log_normaliser;

  static HOST_DEVICE Gaussian Of(Dtype mean, Dtype variance) {
    return {mean, 1 / (2 * variance), Dtype(-0.5) * std::log(Dtype(2 * M_PI) * variance)};
  }
  HOST_DEVICE Dtype variance() const { return 1 / (2 * half_precision); }
  HOST_DEVICE Dtype LogDensity(Dtype label) const {
    return log_normaliser - (label - mean) * (label - mean) * half_precision;
  }
  HOST_DEVICE Dtype Below(Dtype label) const {
    return Erfc((mean - label) * std::sqrt(half_precision)) / 2;
  }
};

// A tree's likelihood, as total * exp(peak), which neither overflows nor underflows.
template <typename Real>
struct Likelihood {
  Real total, peak;
};

// The sums behind one leaf's update, taken about its old mean to avoid cancellation.
template <typename Real>
struct Moments {
  Real mass{}, first{}, second{};

  HOST_DEVICE void Add(Real share, Real offset) {
    mass += share;
    first += share * offset;
    second += share * offset * offset;
  }
};

template <typename Dtype>
struct Leaves {
  int trees, leaves;
  const Gaussian<Dtype>* gaussians;  // T x L

  HOST_DEVICE int count() const { return trees * leaves; }

  // Leaves each leaf's share of the tree's likelihood in `posterior`.
  template <typename Team>
  HOST_DEVICE Likelihood<Dtype> TreePosterior(Team team, int tree, const Dtype* log_reach /* L */,
                                              Dtype label,
                                              Dtype* __restrict posterior /* L */) const {
    Dtype peak = -INFINITY, total = 0;
    for (int l : team.Share(leaves)) {
      posterior[l] = log_reach[l] + gaussians[tree * leaves + l].LogDensity(label);
    }
    for (int l : team.Share(leaves)) peak = posterior[l] > peak ? posterior[l] : peak;
    peak = team.Max(peak);
    for (int l : team.Share(leaves)) total += posterior[l] = Exp(posterior[l] - peak);
    total = team.Sum(total);
    const Dtype scale = 1 / total;
    for (int l : team.Share(leaves)) posterior[l] *= scale;
    return {total, peak};
  }

  // Returns ln p(label), with every tree's posterior and log-likelihood.
  template <typename Team>
  HOST_DEVICE Dtype LogLikelihood(Team team, const Dtype* log_reach /* T x L */, Dtype label,
                                  Dtype* posterior /* T x L */, Dtype* by_tree /* T */) const {
    Dtype peak = -INFINITY;
    for (int t = 0; t < trees; ++t) {
      const Likelihood<Dtype> tree =
          TreePosterior(team, t, log_reach + t * leaves, label, posterior + t * leaves);
      const Dtype value = tree.peak + std::log(tree.total);
      if (team.leads()) by_tree[t] = value;
      peak = value > peak ? value : peak;
    }
    team.Sync();
    Dtype total = 0;
    for (int t = 0; t < trees; ++t) total += Exp(by_tree[t] - peak);
    return peak + std::log(total / trees);
  }

  template <typename Team>
  HOST_DEVICE Dtype TreeMean(Team team, int tree, const Dtype* log_reach /* L */) const {
    Dtype sum = 0;
    for (int l : team.Share(leaves)) sum += Exp(log_reach[l]) * gaussians[tree * leaves + l].mean;
    return team.Sum(sum);
  }

  // The label below which `share` of the forest's distribution lies: by Newton's method from
  // `guess`, and by bisection wherever that would leave the known bounds.
  template <typename Team>
  HOST_DEVICE Dtype Quantile(Team team, const Dtype* log_reach /* T x L */, Dtype share,
                             Dtype guess, Dtype* reach /* T x L, scratch */) const {
    Dtype depth = -INFINITY, high = -INFINITY;
    for (int leaf : team.Share(count())) reach[leaf] = Exp(log_reach[leaf]) / trees;
    for (int leaf : team.Share(count())) {
      const Dtype mean = gaussians[leaf].mean, span = 6 * std::sqrt(gaussians[leaf].variance());
      depth = span - mean > depth ? span - mean : depth;
      high = mean + span > high ? mean + span : high;
    }
    Dtype low = -team.Max(depth);
    high = team.Max(high);
    const Dtype close = (high - low) * (sizeof(Dtype) == 8 ? 1e-12 : 1e-6);
    Dtype label = guess;
    for (int step = 0; step < 12 * sizeof(Dtype); ++step) {
      Dtype below = 0, density = 0;
      for (int leaf : team.Share(count())) {
        below += reach[leaf] * gaussians[leaf].Below(label);
        density += reach[leaf] * Exp(gaussians[leaf].LogDensity(label));
      }
      const Dtype excess = team.Sum(below) - share, move = excess / team.Sum(density);
      if (std::abs(move) <= close) return label - move;
      (excess < 0 ? low : high) = label;
      label = label - move > low && label - move < high ? label - move : (low + high) / 2;
      if (!(high - low > close)) break;
    }
    return label;
  }
};

}  // namespace caffe
