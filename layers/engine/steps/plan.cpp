#include "engine/steps/plan.hpp"

#include <boost/make_shared.hpp>

#include "caffe/layers/batch_norm_layer.hpp"
#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/eltwise_layer.hpp"
#include "caffe/layers/pooling_layer.hpp"
#include "caffe/layers/scale_layer.hpp"
#include "caffe/layers/split_layer.hpp"
#include "engine/cpu/threaded_relu_layer.hpp"
#include "engine/cpu/token_product_layer.hpp"
#include "engine/stand_in.hpp"
#include "transformer/attention_layer.hpp"
#include "transformer/gelu_layer.hpp"
#include "transformer/layer_norm_layer.hpp"
#include "transformer/token_summary_layer.hpp"

namespace caffe {
namespace {

template <typename Stock>
class Member : public StandIn<Stock> {
 public:
  using Blobs = typename StandIn<Stock>::Blobs;
  template <typename... Settings>
  Member(Plan* plan, int index, const Settings&... settings)
      : StandIn<Stock>(settings...), plan_(plan), index_(index) {}

 private:
  bool TryForward(const Blobs&, const Blobs&) override { return plan_->Forward(index_); }
  bool TryBackward(const Blobs&, bool, const Blobs&) override { return plan_->Backward(index_); }

  Plan* const plan_;
  const int index_;
};

}  // namespace

Plan::Plan(std::shared_ptr<Kernels> kernels, NetParameter::Precision precision, bool lean,
           const Pass* pass)
    : activations_(std::move(kernels), Activations::kImages, lean),
      tokens_(MakeCpuKernels(NetParameter::FP32), Activations::kTokens, lean),
      precision_(precision == NetParameter::BF16 && !CpuHasBf16() ? NetParameter::FP32 : precision),
      pass_(*pass) {}

shared_ptr<Layer<float>> Plan::CreateLayer(const LayerParameter& param, int index) {
  const auto member = [&](auto* stock, auto... more) -> shared_ptr<Layer<float>> {
    return boost::make_shared<Member<std::remove_pointer_t<decltype(stock)>>>(this, index, param,
                                                                              more...);
  };
  if (IsSquareConvolution(param)) return member(static_cast<ConvolutionLayer<float>*>(nullptr));
  if (IsBatchNorm(param)) return member(static_cast<BatchNormLayer<float>*>(nullptr));
  if (IsChannelScale(param)) return member(static_cast<ScaleLayer<float>*>(nullptr));
  if (IsSumOfTwo(param)) return member(static_cast<EltwiseLayer<float>*>(nullptr));
  if (IsRelu(param)) return member(static_cast<ThreadedReluLayer*>(nullptr));
  if (IsPooling(param)) return member(static_cast<PoolingLayer<float>*>(nullptr));
  if (IsSplit(param)) return member(static_cast<SplitLayer<float>*>(nullptr));
  if (!on_cpu()) return nullptr;
  if (IsLayerNorm(param)) return member(static_cast<LayerNormLayer<float>*>(nullptr));
  if (IsAttention(param)) return member(static_cast<AttentionLayer<float>*>(nullptr));
  if (IsGelu(param)) return member(static_cast<GELULayer<float>*>(nullptr));
  if (IsTokenSummary(param)) return member(static_cast<TokenSummaryLayer<float>*>(nullptr));
  if (!IsTokenProduct(param)) return nullptr;
  return member(static_cast<TokenProductLayer*>(nullptr),
                precision_ == NetParameter::INT8 ? NetParameter::FP32 : precision_);
}

std::unique_ptr<Step> Plan::Match(int first) const {
  const Chain images(net_, first, activations_.axes(), activations_.lean());
  for (const auto match : {MatchConvolution, MatchBlend, MatchPooling, MatchSplit}) {
    if (auto step = match(images, &activations_)) return step;
  }
  if (!on_cpu()) return nullptr;
  const Chain tokens(net_, first, tokens_.axes(), tokens_.lean());
  if (auto step = MatchBranch(tokens, &tokens_, precision_)) return step;
  if (auto step = MatchSummary(tokens, &tokens_)) return step;
  return MatchSplit(tokens, &tokens_);
}

void Plan::FindSteps(const Net<float>& net) {
  net_ = &net;
  while (entries_.size() < net.layers().size()) {
    const int first = entries_.size();
    std::unique_ptr<Step> step = Match(first);
    Layer<float>& layer = *net.layers()[first];
    LOG_IF(FATAL, !step && on_cpu() && precision_ == NetParameter::INT8 &&
                      IsTokenProduct(layer.layer_param()) && IsFrozen(layer))
        << "layer '" << layer.layer_param().name() << "' cannot compute in int8. "
        << (tokens_.lean() ? "That needs a whole frozen half of a block, with widths that 16 "
                             "divides, and nothing before it that trains"
                           : "Make the net after caffe.set_lean_nets(True)");
    for (const auto* blobs : {&net.bottom_vecs(), &net.top_vecs()}) {
      for (int i = 0; !step && i < (*blobs)[first].size(); ++i) {
        activations_.NeverGiveAway((*blobs)[first][i]);
        tokens_.NeverGiveAway((*blobs)[first][i]);
      }
    }
    const int last = step ? step->chain().last() : first;
    entries_.resize(last + 1, step ? std::make_shared<Entry>(Entry{std::move(step)}) : nullptr);
  }
}

bool Plan::Forward(int index) {
  Entry* const entry = entries_[index].get();
  if (!entry) return false;
  const Chain& chain = entry->step->chain();
  entry->fused = Covers(chain) && Caffe::mode() == activations_.kernels().mode() &&
                 (index == chain.first() ? entry->step->Prepare() : entry->fused);
  for (Blob<float>* top : net_->top_vecs()[index]) {
    const bool in_place = top == net_->bottom_vecs()[index][0];
    // A Split's tops may share its bottom's memory.
    if (!in_place && top->count() && top->data().unique()) Discard(top->data().get());
  }
  if (!entry->fused) return false;
  if (index < chain.last()) return true;
  entry->input_shape = chain.input()->shape();
  entry->step->Forward();
  for (int i = chain.first(); i < index; ++i) {
    const Blob<float>* between = net_->top_vecs()[i][0];
    if (between != chain.output() && between != chain.input())
      activations_.Withhold(between->data());
  }
  return true;
}

bool Plan::Backward(int index) {
  Entry* const entry = entries_[index].get();
  if (!entry) return false;
  if (!entry->fused) {
    for (Blob<float>* bottom : net_->bottom_vecs()[index]) {
      if (bottom->count() && ShadowAs<Withheld>(bottom->diff().get()))
        Discard(bottom->diff().get());
    }
    return false;
  }
  const Chain& chain = entry->step->chain();
  LOG_IF(FATAL, !Covers(chain)) << "a lean net runs layer '" << net_->layer_names()[index]
                                << "' together with its neighbours, so a backward pass cannot "
                                << "start or end there";
  LOG_IF(FATAL, entry->input_shape != chain.input()->shape())
      << "the net was reshaped, so it needs a forward pass before the backward one";
  // `caffe time` runs even the layers that need no backward pass.
  if (index == chain.last() && chain.trains()) entry->step->Backward();
  return true;
}

}  // namespace caffe
