#include "transformer/tokens_layer.hpp"

#include <numeric>

namespace caffe {
namespace {

constexpr int kLargestGrid = 128;

// Keys's kernel, with a = -1/2.
double Cubic(double x) {
  x = std::abs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// The weights of `from` cells in cell `index` of `to`. Shrinking widens the kernel.
std::vector<double> ResizingWeights(int from, int to, int index) {
  const double ratio = double(from) / to, centre = (index + 0.5) * ratio;
  std::vector<double> weights(from);
  for (int i = 0; i < from; ++i) weights[i] = Cubic((i + 0.5 - centre) / std::max(ratio, 1.0));
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

}  // namespace

template <typename Dtype>
void TokensLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  const int grid = this->layer_param_.tokens_param().grid();
  REQUIRE(0 < grid && grid <= kLargestGrid)
      << "it needs a tokens_param whose grid is 1 to " << kLargestGrid;
  RefuseInPlace(bottom, top);
  if (this->blobs_.empty()) {
    const int channels = bottom[0]->shape(1);
    this->blobs_.emplace_back(new Blob<Dtype>(std::vector<int>{channels}));
    this->blobs_.emplace_back(new Blob<Dtype>(std::vector<int>{1 + grid * grid, channels}));
  }
  this->param_propagate_down_.resize(2, true);
}

template <typename Dtype>
void TokensLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  const Blob<Dtype>& in = *bottom[0];
  const int channels = this->blobs_[0]->count(), grid = this->layer_param_.tokens_param().grid();
  REQUIRE(in.num_axes() == 4 && in.count() && in.shape(1) == channels)
      << "its bottom must be samples x " << channels << " x height x width, but is "
      << in.shape_string();
  const int tokens = 1 + in.count(2), stored = 1 + grid * grid;
  top[0]->Reshape({in.shape(0), tokens, channels});
  if (height_ == in.shape(2) && width_ == in.shape(3)) return;
  positions_.Reshape({tokens, channels});
  resizing_.Reshape({tokens, stored});
  height_ = in.shape(2), width_ = in.shape(3);
  Dtype* weight = resizing_.mutable_cpu_data();
  caffe_set(resizing_.count(), Dtype(0), weight);
  weight[0] = 1;
  for (int patch = 0; patch < tokens - 1; ++patch) {
    weight += stored;
    const auto down = ResizingWeights(grid, height_, patch / width_);
    const auto across = ResizingWeights(grid, width_, patch % width_);
    for (int i = 0; i < grid * grid; ++i) weight[1 + i] = down[i / grid] * across[i % grid];
  }
}

DEFINE_PORTABLE_LAYER(Tokens);

}  // namespace caffe
