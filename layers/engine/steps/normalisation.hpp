// A BatchNorm and the Scale after it, either of which may be absent, as one line for each channel.
#pragma once

#include <vector>

#include "caffe/layer.hpp"

namespace caffe {

struct Normalisation {
  using Channels = std::vector<float>;

  explicit operator bool() const { return norm || scale; }
  std::vector<Blob<float>*> parameters() const;

  // Each sets the four vectors below. The second also moves the stored statistics, as Caffe does.
  void UseStoredStatistics(int channels);
  void UseBatchStatistics(const Channels& batch_mean, const Channels& variance, size_t count);

  Layer<float>*norm = nullptr, *scale = nullptr;
  Channels mean, inverse_deviation;
  Channels gain, shift;  // output = gain * input + shift

 private:
  void SetLine(const Channels& variance);
};

}  // namespace caffe
