#include "engine/steps/chain.hpp"

#include <algorithm>

namespace caffe {
namespace {

bool Is(const LayerParameter& layer, const char* type, int bottoms = 1) {
  return layer.type() == type && layer.bottom_size() == bottoms && layer.top_size() == 1;
}

template <typename Values>
bool AllAreOne(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](auto value) { return value == 1; });
}

}  // namespace

Layer<float>* Chain::Take(Kind kind) {
  const int next = last_ + 1;
  if (next == net_->layers().size()) return nullptr;
  Layer<float>* layer = net_->layers()[next].get();
  const LayerParameter& param = layer->layer_param();
  if (!kind(param) || param.loss_weight_size() || param.propagate_down_size()) return nullptr;
  const std::vector<Blob<float>*>& bottom = net_->bottom_vecs()[next];
  // Caffe has put a Split after any blob with two readers, so this layer is the only one.
  const int own = empty() ? 0 : std::find(bottom.begin(), bottom.end(), output()) - bottom.begin();
  if (own == bottom.size() || bottom[own]->num_axes() != axes_) return nullptr;
  const bool in_place = net_->top_vecs()[next][0] == bottom[own];
  if (!empty() && !lean_ && (!in_place || Trains(next))) return nullptr;
  if (bottom.size() == 2) {
    residual_ = bottom[1 - own];
    residual_needs_diff_ = net_->bottom_need_backward()[next][1 - own];
  }
  last_ = next;
  return layer;
}

bool IsFrozen(Layer<float>& layer) {
  const auto& specs = layer.layer_param().param();
  return specs.size() == layer.blobs().size() &&
         std::all_of(specs.begin(), specs.end(),
                     [](const ParamSpec& spec) { return spec.lr_mult() == 0; });
}

bool IsSquareConvolution(const LayerParameter& layer) {
  const ConvolutionParameter& conv = layer.convolution_param();
  return Is(layer, "Convolution") && layer.bottom(0) != layer.top(0) &&
         conv.engine() == ConvolutionParameter::DEFAULT && conv.group() == 1 && conv.axis() == 1 &&
         conv.kernel_size_size() == 1 && conv.pad_size() <= 1 && conv.stride_size() <= 1 &&
         !conv.has_pad_h() && !conv.has_pad_w() && !conv.has_stride_h() &&
         AllAreOne(conv.dilation());
}

bool IsBatchNorm(const LayerParameter& layer) { return Is(layer, "BatchNorm"); }

bool IsFrozenBatchNorm(const LayerParameter& layer) {
  const BatchNormParameter& norm = layer.batch_norm_param();
  return IsBatchNorm(layer) &&
         (norm.has_use_global_stats() ? norm.use_global_stats() : layer.phase() == TEST);
}

bool IsChannelScale(const LayerParameter& layer) {
  return Is(layer, "Scale") && layer.scale_param().axis() == 1 &&
         layer.scale_param().num_axes() == 1;
}

bool IsSumOfTwo(const LayerParameter& layer) {
  return Is(layer, "Eltwise", 2) && layer.eltwise_param().operation() == EltwiseParameter::SUM &&
         AllAreOne(layer.eltwise_param().coeff()) && layer.top(0) != layer.bottom(0) &&
         layer.top(0) != layer.bottom(1);
}

bool IsRelu(const LayerParameter& layer) {
  return Is(layer, "ReLU") && layer.relu_param().negative_slope() == 0;
}

bool IsPooling(const LayerParameter& layer) {
  return Is(layer, "Pooling") && layer.bottom(0) != layer.top(0) &&
         layer.pooling_param().pool() != PoolingParameter::STOCHASTIC;
}

bool IsHalvingPool(const LayerParameter& layer) {
  const PoolingParameter& pool = layer.pooling_param();
  return IsPooling(layer) && pool.kernel_size() == 2 && pool.stride() == 2 && pool.pad() == 0 &&
         !pool.has_pad_h();
}

bool IsSplit(const LayerParameter& layer) { return layer.type() == "Split"; }

bool IsLayerNorm(const LayerParameter& layer) { return Is(layer, "LayerNorm"); }

bool IsTokenProduct(const LayerParameter& layer) {
  const InnerProductParameter& product = layer.inner_product_param();
  return Is(layer, "InnerProduct") && product.axis() == 2 && !product.transpose() &&
         layer.bottom(0) != layer.top(0);
}

bool IsAttention(const LayerParameter& layer) { return Is(layer, "Attention"); }

bool IsGelu(const LayerParameter& layer) { return Is(layer, "GELU"); }

bool IsTokenSummary(const LayerParameter& layer) { return Is(layer, "TokenSummary"); }

}  // namespace caffe
