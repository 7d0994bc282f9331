// Half of a transformer's block, through which nothing goes backward: LayerNorm, InnerProduct,
// Attention or GELU, InnerProduct, and the residual sum. Only the CPU has it.
#include "engine/cpu/branch.hpp"
#include "engine/steps/step.hpp"

namespace caffe {
namespace {

const float* ValuesOf(Layer<float>* layer, int blob) {
  return blob < layer->blobs().size() ? layer->blobs()[blob]->cpu_data() : nullptr;
}

bool IsFrozen(Layer<float>* layer) {
  const auto& specs = layer->layer_param().param();
  return specs.size() == layer->blobs().size() &&
         std::all_of(specs.begin(), specs.end(),
                     [](const ParamSpec& spec) { return spec.lr_mult() == 0; });
}

class BranchStep : public Step {
 public:
  enum Member { kNorm, kFirst, kMiddle, kSecond };

  BranchStep(const Chain& chain, const Activations* tokens, NetParameter::Precision precision)
      : Step(chain, tokens), precision_(precision) {
    // A layer that trains is scored as it was trained.
    const bool frozen = IsFrozen(layer(kFirst)) && IsFrozen(layer(kSecond));
    if (precision == NetParameter::INT8 && !frozen) precision_ = NetParameter::FP32;
    for (Member linear : {kFirst, kSecond}) {
      for (const auto& blob : layer(linear)->blobs()) marks_.push_back({blob.get(), {}});
    }
  }

  bool Prepare() override {
    const Blob<float>& input = *chain_.input();
    if (input.num_axes() != 3 || !input.count() || input.shape() != chain_.output()->shape())
      return false;
    if (branch_ && branch_->shape.tokens == input.shape(1)) return true;
    const LayerParameter& middle = layer(kMiddle)->layer_param();
    const bool attends = IsAttention(middle),
               quick = middle.gelu_param().form() == GELUParameter::QUICK;
    const Branch::Shape shape{precision_,
                              input.shape(1),
                              input.shape(2),
                              layer(kSecond)->blobs()[0]->shape(1),
                              attends ? int(middle.attention_param().heads()) : 0,
                              quick ? Gelu::kQuick : Gelu::kExact};
    branch_ = Branch::Covers(shape) ? std::make_unique<Branch>(shape) : nullptr;
    marks_[0].second.Clear();
    return branch_ != nullptr;
  }

  void Forward() override {
    PackIfChanged();
    Activation input = TakeData(chain_.input());
    const float* const in = static_cast<const float*>(input->values());
    const Activation residual = TakeData(chain_.residual());
    if (input == residual) input = nullptr;  // So that the output may take its place.
    const Activation output = activations_.Reuse(residual);
    const TokenNorm norm{ValuesOf(layer(kNorm), 0), ValuesOf(layer(kNorm), 1),
                         float(layer(kNorm)->layer_param().layer_norm_param().epsilon())};
    branch_->Forward(chain_.input()->shape(0), norm, in,
                     static_cast<const float*>(residual->values()),
                     static_cast<float*>(output->values()));
    Publish(output, chain_.output()->data().get());
  }

  void Backward() override {}

 private:
  Layer<float>* layer(Member member) const {
    return chain_.net().layers()[chain_.first() + member].get();
  }

  void PackIfChanged() {
    bool current = true;
    for (const auto& [blob, mark] : marks_) current &= mark.IsOn(blob->data().get());
    if (current) return;
    branch_->Pack({ValuesOf(layer(kFirst), 0), ValuesOf(layer(kFirst), 1)},
                  {ValuesOf(layer(kSecond), 0), ValuesOf(layer(kSecond), 1)});
    for (auto& [blob, mark] : marks_) mark.PutOn(blob->data().get());
  }

  NetParameter::Precision precision_;
  std::unique_ptr<Branch> branch_;
  std::vector<std::pair<Blob<float>*, PackMark>> marks_;
};

}  // namespace

std::unique_ptr<Step> MatchBranch(Chain chain, const Activations* tokens,
                                  NetParameter::Precision precision) {
  const bool matches = chain.TakeForwardOnly(IsLayerNorm) &&
                       chain.TakeForwardOnly(IsTokenProduct) &&
                       (chain.TakeForwardOnly(IsAttention) || chain.TakeForwardOnly(IsGelu)) &&
                       chain.TakeForwardOnly(IsTokenProduct) && chain.TakeForwardOnly(IsSumOfTwo);
  return matches ? std::make_unique<BranchStep>(chain, tokens, precision) : nullptr;
}

}  // namespace caffe
