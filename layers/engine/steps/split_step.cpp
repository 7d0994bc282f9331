// Split, which Caffe puts after a blob with several readers.
#include <algorithm>

#include "engine/steps/step.hpp"

namespace caffe {
namespace {

class SplitStep : public Step {
 public:
  SplitStep(const Chain& chain, const Activations* activations)
      : Step(chain, activations),
        tops_(chain.net().top_vecs()[chain.first()]),
        hands_on_(activations->lean() && !IsKeptBySilence()) {}

  bool Prepare() override { return CanBlendInput() && InputIsChannelsLast(); }

  void Forward() override {
    // With a reference each, the activation lasts until its last reader is done.
    const Activation input = hands_on_ ? TakeData(chain_.input()) : nullptr;
    for (Blob<float>* top : tops_) {
      input ? Publish(input, top->data().get()) : top->ShareData(*chain_.input());
    }
  }

  void Backward() override {
    if (!chain_.input_needs_diff()) return;
    Activation sum = TakeDiff(tops_[0]);
    const ImageShape shape = sum->shape();
    for (int i = 1; i < tops_.size(); ++i) {
      const Activation term = TakeDiff(tops_[i]);
      const Activation next = activations_.Reuse(term.unique() ? term : sum);
      Blend blend{int(shape.pixels()), shape.channels, sum->values(), next->values()};
      blend.other = term->values();
      kernels_.blender(shape.channels)->Apply(blend);
      sum = next;
    }
    Publish(sum, chain_.input()->diff().get());
  }

 private:
  bool IsKeptBySilence() const {
    const Net<float>& net = chain_.net();
    for (int i = chain_.last(); i < net.layers().size(); ++i) {
      const auto& read = net.bottom_vecs()[i];
      if (net.layers()[i]->layer_param().type() == "Silence" &&
          std::find_first_of(read.begin(), read.end(), tops_.begin(), tops_.end()) != read.end()) {
        return true;
      }
    }
    return false;
  }

  const std::vector<Blob<float>*>& tops_;
  const bool hands_on_;
};

}  // namespace

std::unique_ptr<Step> MatchSplit(Chain chain, const Activations* activations) {
  return chain.Take(IsSplit) ? std::make_unique<SplitStep>(chain, activations) : nullptr;
}

}  // namespace caffe
