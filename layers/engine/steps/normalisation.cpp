#include "engine/steps/normalisation.hpp"

#include <algorithm>
#include <cmath>

namespace caffe {

std::vector<Blob<float>*> Normalisation::parameters() const {
  std::vector<Blob<float>*> all;
  for (Layer<float>* layer : {norm, scale}) {
    for (int i = 0; layer && i < layer->blobs().size(); ++i) all.push_back(layer->blobs()[i].get());
  }
  return all;
}

void Normalisation::UseStoredStatistics(int channels) {
  mean.assign(channels, 0);
  Channels variance(channels, 0);
  const float batches = norm ? norm->blobs()[2]->cpu_data()[0] : 0;
  if (batches) {
    caffe_cpu_scale(channels, 1 / batches, norm->blobs()[0]->cpu_data(), mean.data());
    caffe_cpu_scale(channels, 1 / batches, norm->blobs()[1]->cpu_data(), variance.data());
  }
  SetLine(variance);
}

void Normalisation::UseBatchStatistics(const Channels& batch_mean, const Channels& variance,
                                       size_t count) {
  const float kept = norm->layer_param().batch_norm_param().moving_average_fraction();
  const float unbiasing = count > 1 ? float(count) / (count - 1) : 1, one = 1;
  const auto& stored = norm->blobs();
  mean = batch_mean;
  caffe_cpu_axpby<float>(mean.size(), 1, mean.data(), kept, stored[0]->mutable_cpu_data());
  caffe_cpu_axpby(mean.size(), unbiasing, variance.data(), kept, stored[1]->mutable_cpu_data());
  caffe_cpu_axpby<float>(1, 1, &one, kept, stored[2]->mutable_cpu_data());
  SetLine(variance);
}

void Normalisation::SetLine(const Channels& variance) {
  const float epsilon = norm ? norm->layer_param().batch_norm_param().eps() : 1;
  const float* factor = scale ? scale->blobs()[0]->cpu_data() : nullptr;
  const float* bias = scale && scale->blobs().size() > 1 ? scale->blobs()[1]->cpu_data() : nullptr;
  for (Channels* values : {&inverse_deviation, &gain, &shift}) values->resize(mean.size());
  for (int c = 0; c < mean.size(); ++c) {
    inverse_deviation[c] = 1 / std::sqrt(variance[c] + epsilon);
    gain[c] = inverse_deviation[c] * (factor ? factor[c] : 1);
    shift[c] = (bias ? bias[c] : 0) - gain[c] * mean[c];
  }
}

}  // namespace caffe
