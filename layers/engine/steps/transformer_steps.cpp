// A transformer's layers through which nothing goes backward. Only the CPU has these steps.
#include <boost/make_shared.hpp>

#include "engine/cpu/branch.hpp"
#include "engine/steps/step.hpp"
#include "transformer/token_summary_layer.hpp"

namespace caffe {
namespace {

const float* ValuesOf(Layer<float>* layer, int blob) {
  return blob < layer->blobs().size() ? layer->blobs()[blob]->cpu_data() : nullptr;
}

float* FloatsOf(const Activation& tokens) { return static_cast<float*>(tokens->values()); }

// One that starts with a LayerNorm.
class TokenStep : public Step {
 public:
  using Step::Step;
  void Backward() override {}

 protected:
  Layer<float>* layer(int place) const {
    return chain_.net().layers()[chain_.first() + place].get();
  }
  TokenNorm norm() const {
    return {ValuesOf(layer(0), 0), ValuesOf(layer(0), 1),
            float(layer(0)->layer_param().layer_norm_param().epsilon())};
  }
};

// Marks a parameter as packed in a branch, for every net that shares it.
struct InBranch : SyncedMemory::Shadow {
  InBranch(std::shared_ptr<const Branch> branch, bool first)
      : branch(std::move(branch)), first(first) {}
  void Fill(SyncedMemory* plain) override { branch->Unpack(first, WriteOn(Caffe::CPU, plain)); }

  const std::shared_ptr<const Branch> branch;
  const bool first;  // Of its two products.
};

// Half a block: LayerNorm, InnerProduct, Attention or GELU, InnerProduct, and the residual sum.
class BranchStep : public TokenStep {
 public:
  enum Place { kFirst = 1, kMiddle, kSecond };

  BranchStep(const Chain& chain, const Activations* tokens, NetParameter::Precision precision)
      : TokenStep(chain, tokens) {
    const LayerParameter& middle = layer(kMiddle)->layer_param();
    // A layer that trains is scored as it was trained.
    const bool frozen = IsFrozen(*layer(kFirst)) && IsFrozen(*layer(kSecond));
    shape_.precision = precision == NetParameter::INT8 && !frozen ? NetParameter::FP32 : precision;
    shape_.width = layer(kFirst)->blobs()[0]->shape(1);
    shape_.inner = layer(kSecond)->blobs()[0]->shape(1);
    shape_.heads = IsAttention(middle) ? middle.attention_param().heads() : 0;
    shape_.gelu = middle.gelu_param().form() == GELUParameter::QUICK ? Gelu::kQuick : Gelu::kExact;
  }

  bool IsCovered() const {
    return Branch::Covers(shape_) && layer(kSecond)->blobs()[0]->shape(0) == shape_.width;
  }

  bool Prepare() override {
    if (!activations_.RowsOf(*chain_.input()).count()) return false;
    shape_.tokens = chain_.input()->shape(1);
    return true;
  }

  void Forward() override {
    std::shared_ptr<const Branch> branch = Packed();
    if (!branch) branch = Pack();
    Activation input = TakeData(chain_.input());
    const float* const in = FloatsOf(input);
    const Activation residual = TakeData(chain_.residual());
    if (input == residual) input = nullptr;  // So that the output may take its place.
    const Activation output = activations_.Reuse(residual);
    branch->Forward(chain_.input()->shape(0), norm(), in, FloatsOf(residual), FloatsOf(output));
    Publish(output, chain_.output()->data().get());
  }

 private:
  // The branch of this shape that holds today's weights, if there is one.
  std::shared_ptr<const Branch> Packed() const {
    std::shared_ptr<const Branch> branch;
    for (Place place : {kFirst, kSecond}) {
      for (const auto& blob : layer(place)->blobs()) {
        const auto mark = ShadowAs<InBranch>(blob->data().get());
        if (!mark || mark->first != (place == kFirst) || (branch && branch != mark->branch))
          return nullptr;
        branch = mark->branch;
      }
    }
    return branch->shape.tied() == shape_.tied() ? branch : nullptr;
  }

  std::shared_ptr<const Branch> Pack() const {
    const auto linear = [&](Place place) {
      return Branch::Linear{ValuesOf(layer(place), 0), ValuesOf(layer(place), 1)};
    };
    const auto branch = std::make_shared<const Branch>(shape_, linear(kFirst), linear(kSecond));
    for (Place place : {kFirst, kSecond}) {
      const auto mark = boost::make_shared<InBranch>(branch, place == kFirst);
      for (const auto& blob : layer(place)->blobs()) {
        // Packing loses nothing in fp32, so the weights need not be in memory twice.
        const bool only_copy = shape_.precision == NetParameter::FP32 && blob->num_axes() == 2;
        SyncedMemory* const memory = blob->data().get();
        if (HostView::Exists(memory)) continue;
        only_copy ? Supersede(mark, memory) : memory->set_shadow(mark, false);
      }
    }
    return branch;
  }

  Branch::Shape shape_{};
};

// LayerNorm, then TokenSummary.
class SummaryStep : public TokenStep {
 public:
  using TokenStep::TokenStep;

  bool Prepare() override { return CanBlendInput(); }

  void Forward() override {
    const int samples = chain_.input()->shape(0), tokens = chain_.input()->shape(1),
              width = chain_.input()->shape(2);
    const Activation input = TakeData(chain_.input());
    const TokenNorm settings = norm();
    const ThreadScratch rows(kTiles, size_t(tokens) * width);
    float* const out = chain_.output()->mutable_cpu_data();
#pragma omp parallel for
    for (size_t sample = 0; sample < samples; ++sample) {
      TokenLoops().normalise(settings, tokens, width, FloatsOf(input) + sample * tokens * width,
                             {rows.own(), width, false});
      RunItem(SummariseTokens<float>{tokens, width, rows.own(), out + sample * 2 * width}, 0);
    }
  }
};

}  // namespace

std::unique_ptr<Step> MatchBranch(Chain chain, const Activations* tokens,
                                  NetParameter::Precision precision) {
  const bool matches = chain.TakeForwardOnly(IsLayerNorm) &&
                       chain.TakeForwardOnly(IsTokenProduct) &&
                       (chain.TakeForwardOnly(IsAttention) || chain.TakeForwardOnly(IsGelu)) &&
                       chain.TakeForwardOnly(IsTokenProduct) && chain.TakeForwardOnly(IsSumOfTwo);
  if (!matches) return nullptr;
  auto step = std::make_unique<BranchStep>(chain, tokens, precision);
  return step->IsCovered() ? std::move(step) : nullptr;
}

std::unique_ptr<Step> MatchSummary(Chain chain, const Activations* tokens) {
  const bool matches = chain.TakeForwardOnly(IsLayerNorm) && chain.TakeForwardOnly(IsTokenSummary);
  return matches ? std::make_unique<SummaryStep>(chain, tokens) : nullptr;
}

}  // namespace caffe
