#include "engine/cpu/threaded_layers.hpp"

#include <algorithm>
#include <boost/make_shared.hpp>
#include <cfloat>

#include "caffe/layers/batch_norm_layer.hpp"
#include "caffe/layers/pooling_layer.hpp"
#include "caffe/layers/relu_layer.hpp"

namespace caffe {
namespace {

using Blobs = std::vector<Blob<float>*>;

class ThreadedRelu : public ReLULayer<float> {
 public:
  using ReLULayer::ReLULayer;

 private:
  static constexpr int kWorthThreads = 1 << 15;

  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    const float* in = bottom[0]->cpu_data();
    float* out = top[0]->mutable_cpu_data();
    const int count = top[0]->count();
#pragma omp parallel for simd if (parallel : count > kWorthThreads)
    for (int i = 0; i < count; ++i) {
      const float value = in[i];
      out[i] = value < 0 ? 0 : value;
    }
  }

  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override {
    if (!down[0]) return;
    const float *in = bottom[0]->cpu_data(), *out_diff = top[0]->cpu_diff();
    float* in_diff = bottom[0]->mutable_cpu_diff();
    const int count = top[0]->count();
#pragma omp parallel for simd if (parallel : count > kWorthThreads)
    for (int i = 0; i < count; ++i) {
      const float diff = out_diff[i];
      in_diff[i] = in[i] > 0 ? diff : 0;
    }
  }
};

// Leaves max_idx_ as Caffe does, for Caffe's backward pass.
class ThreadedMaxPool : public PoolingLayer<float> {
 public:
  using PoolingLayer::PoolingLayer;

 private:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    const float* all_in = bottom[0]->cpu_data();
    float* all_out = top[0]->mutable_cpu_data();
    int* all_winners = max_idx_.mutable_cpu_data();
    const int width = width_, across = pooled_width_, stride = stride_w_;
#pragma omp parallel for
    for (int row = 0; row < top[0]->count(0, 3); ++row) {
      const float* in = all_in + size_t(row / pooled_height_) * height_ * width;
      float* out = all_out + size_t(row) * across;
      int* winners = all_winners + size_t(row) * across;
      std::fill_n(out, across, -FLT_MAX);
      std::fill_n(winners, across, -1);
      const int upper = row % pooled_height_ * stride_h_ - pad_h_;
      for (int y = std::max(upper, 0); y < std::min(upper + kernel_h_, height_); ++y) {
        for (int offset = -pad_w_; offset < kernel_w_ - pad_w_; ++offset) {
          const int first = (std::max(-offset, 0) + stride - 1) / stride;
          const int end = std::min(across, (width - offset + stride - 1) / stride);
          // One place of many windows at a time, without a branch that would be mispredicted.
          for (int x = first, at = y * width + first * stride + offset; x < end;
               ++x, at += stride) {
            winners[x] += (at - winners[x]) & -int(in[at] > out[x]);
            out[x] = std::max(out[x], in[at]);
          }
        }
      }
    }
  }
};

// A thread takes whole channels. variance_ ends up as the standard deviation, as in Caffe.
class ThreadedBatchNorm : public BatchNormLayer<float> {
 public:
  using BatchNormLayer::BatchNormLayer;

 private:
  struct Channel {
    Channel(const Blob<float>& blob, int channels, int index)
        : samples(blob.shape(0)),
          area(blob.count(1) / channels),
          pitch(blob.count(1)),
          first(index * area) {}
    template <typename Term>
    double Mean(const Term& term) const {
      double total = 0;
      for (int n = 0; n < samples; ++n) {
        float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
        for (int i = first + n * pitch; i < first + n * pitch + area; ++i) sum += term(i);
        total += sum;
      }
      return total / (samples * area);
    }
    template <typename Visit>
    void ForEach(const Visit& visit) const {
      for (int n = 0; n < samples; ++n) {
#pragma omp simd
        for (int i = first + n * pitch; i < first + n * pitch + area; ++i) visit(i);
      }
    }
    const int samples, area, pitch, first;
  };

  void Forward_cpu(const Blobs& bottom, const Blobs& top) override {
    const float* in = bottom[0]->cpu_data();
    float *out = top[0]->mutable_cpu_data(), *deviations = variance_.mutable_cpu_data();
    // Later in-place layers overwrite the output, which the gradient of batch statistics needs.
    float* kept = use_global_stats_ ? out : x_norm_.mutable_cpu_data();
    float *mean_sums = blobs_[0]->mutable_cpu_data(),
          *variance_sums = blobs_[1]->mutable_cpu_data();
    float& batches = blobs_[2]->mutable_cpu_data()[0];
    if (!use_global_stats_) batches = batches * moving_average_fraction_ + 1;
    const int count = bottom[0]->count() / channels_;
#pragma omp parallel for
    for (int c = 0; c < channels_; ++c) {
      const Channel channel(*bottom[0], channels_, c);
      float mean = batches ? mean_sums[c] / batches : 0;
      float variance = batches ? variance_sums[c] / batches : 0;
      if (!use_global_stats_) {
        mean = channel.Mean([=](int i) { return in[i]; });
        variance = channel.Mean([=](int i) { return (in[i] - mean) * (in[i] - mean); });
        mean_sums[c] = mean_sums[c] * moving_average_fraction_ + mean;
        variance_sums[c] =
            variance_sums[c] * moving_average_fraction_ + variance * count / std::max(count - 1, 1);
      }
      deviations[c] = std::sqrt(variance + eps_);
      const float scale = 1 / deviations[c];
      channel.ForEach([=](int i) { kept[i] = out[i] = (in[i] - mean) * scale; });
    }
  }

  void Backward_cpu(const Blobs& top, const std::vector<bool>&, const Blobs& bottom) override {
    const float *out_diff = top[0]->cpu_diff(), *deviations = variance_.cpu_data();
    const float* out = use_global_stats_ ? nullptr : x_norm_.cpu_data();
    float* in_diff = bottom[0]->mutable_cpu_diff();
#pragma omp parallel for
    for (int c = 0; c < channels_; ++c) {
      const Channel channel(*bottom[0], channels_, c);
      const float scale = 1 / deviations[c];
      if (use_global_stats_) {
        channel.ForEach([=](int i) { in_diff[i] = out_diff[i] * scale; });
        continue;
      }
      const float shift = channel.Mean([=](int i) { return out_diff[i]; });
      const float slope = channel.Mean([=](int i) { return out_diff[i] * out[i]; });
      channel.ForEach([=](int i) { in_diff[i] = (out_diff[i] - shift - slope * out[i]) * scale; });
    }
  }
};

}  // namespace

shared_ptr<Layer<float>> MakeThreadedLayer(const LayerParameter& param) {
  if (param.type() == "BatchNorm") return boost::make_shared<ThreadedBatchNorm>(param);
  if (param.type() == "ReLU" && param.relu_param().negative_slope() == 0) {
    return boost::make_shared<ThreadedRelu>(param);
  }
  if (param.type() == "Pooling" && param.pooling_param().pool() == PoolingParameter::MAX &&
      param.top_size() == 1) {
    return boost::make_shared<ThreadedMaxPool>(param);
  }
  return nullptr;
}

}  // namespace caffe
