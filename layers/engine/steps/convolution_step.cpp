// Convolution, then any of: frozen BatchNorm, frozen Scale, a residual sum, ReLU, 2 x 2 pooling.
#include <algorithm>

#include "engine/steps/normalisation.hpp"
#include "engine/steps/step.hpp"

namespace caffe {
namespace {

class ConvolutionStep : public Step {
 public:
  ConvolutionStep(const Chain& chain, const Activations* activations, const BlockShape& shape,
                  Normalisation folded, bool halves_only_even)
      : Step(chain, activations),
        layer_(*chain.net().layers()[chain.first()]),
        halves_only_even_(halves_only_even),
        shape_(shape),
        folded_(std::move(folded)),
        packed_from_(folded_.parameters()) {
    packed_from_.push_back(layer_.blobs()[0].get());
    if (folded_ && layer_.blobs().size() > 1) packed_from_.push_back(layer_.blobs()[1].get());
    marks_.resize(packed_from_.size());
  }

  bool Prepare() override {
    const ImageShape input = Activations::ShapeOf(*chain_.input());
    if (input.count() == 0) return false;
    if (!convolver_ || !(input == shape_.input)) {
      shape_.input = input;
      shape_.convolved = Activations::ShapeOf(*chain_.net().top_vecs()[chain_.first()][0]);
      convolver_ = nullptr;  // Also if the next line throws.
      if (!halves_only_even_ || shape_.is_even()) convolver_ = kernels_.MakeConvolver(shape_);
      marks_[0].Clear();
    }
    return convolver_ != nullptr;
  }

  void Forward() override {
    PackIfChanged();
    input_ = output_ = nullptr;
    const Activation input = TakeData(chain_.input());
    const Activation residual = shape_.residual ? TakeData(chain_.residual()) : nullptr;
    const Activation output =
        residual ? activations_.Reuse(residual) : activations_.New(shape_.output());
    convolver_->Forward(input->values(), Bias(), residual ? residual->values() : nullptr,
                        output->values());
    Publish(output, chain_.output()->data().get());
    if (!chain_.trains()) return;
    if (activations_.lean()) input_ = input;
    if (convolver_->NeedsOutput()) output_ = output;
  }

  void Backward() override {
    const Caffe::Brew device = kernels_.mode();
    const auto gradient = [&](int i) {
      const bool wanted = i < layer_.blobs().size() && layer_.param_propagate_down(i);
      return wanted ? GradientOf(layer_.blobs()[i].get(), device) : GradientTarget();
    };
    const Activation input = activations_.lean() ? Recall(&input_) : TakeData(chain_.input());
    const Activation output = std::move(output_), output_diff = TakeDiff(chain_.output());
    Activation input_diff;
    if (chain_.input_needs_diff()) {
      Discard(chain_.input()->diff().get());
      input_diff = convolver_->CanOverwriteInput() ? activations_.Reuse(input)
                                                   : activations_.New(shape_.input);
    }
    convolver_->Backward(input->values(), ReadOn(device, layer_.blobs()[0]->data().get()),
                         output ? output->values() : nullptr, output_diff->values(),
                         input_diff ? input_diff->values() : nullptr, gradient(0), gradient(1));
    if (input_diff) Publish(input_diff, chain_.input()->diff().get());
  }

 private:
  void PackIfChanged() {
    bool current = true;
    for (int i = 0; i < marks_.size(); ++i)
      current &= marks_[i].IsOn(packed_from_[i]->data().get());
    if (current) return;
    Blob<float> scaled;
    if (folded_) Fold(&scaled);
    convolver_->Pack(ReadOn(kernels_.mode(), (folded_ ? scaled : *layer_.blobs()[0]).data().get()));
    for (int i = 0; i < marks_.size(); ++i) marks_[i].PutOn(packed_from_[i]->data().get());
  }

  // On the host, since it happens once for each set of weights.
  void Fold(Blob<float>* scaled) {
    const Blob<float>& weights = *layer_.blobs()[0];
    const int outputs = weights.shape(0), taps = weights.count(1);
    folded_.UseStoredStatistics(outputs);
    scaled->ReshapeLike(weights);
    folded_bias_.Reshape({outputs});
    for (int o = 0; o < outputs; ++o) {
      caffe_cpu_scale(taps, folded_.gain[o], weights.cpu_data() + o * taps,
                      scaled->mutable_cpu_data() + o * taps);
      const float own = layer_.blobs().size() > 1 ? layer_.blobs()[1]->cpu_data()[o] : 0;
      folded_bias_.mutable_cpu_data()[o] = folded_.gain[o] * own + folded_.shift[o];
    }
  }

  const float* Bias() const {
    if (folded_) return ReadOn(kernels_.mode(), folded_bias_.data().get());
    return layer_.blobs().size() > 1 ? ReadOn(kernels_.mode(), layer_.blobs()[1]->data().get())
                                     : nullptr;
  }

  Layer<float>& layer_;
  const bool halves_only_even_;
  BlockShape shape_;
  std::unique_ptr<Convolver> convolver_;
  Normalisation folded_;
  Blob<float> folded_bias_;
  std::vector<Blob<float>*> packed_from_;
  std::vector<PackMark> marks_;
  Activation input_, output_;
};

}  // namespace

std::unique_ptr<Step> MatchConvolution(Chain chain, const Activations* activations) {
  const Layer<float>* layer = chain.Take(IsSquareConvolution);
  if (!layer) return nullptr;
  const ConvolutionParameter& conv = layer->layer_param().convolution_param();
  BlockShape shape{Activations::ShapeOf(*chain.input()), Activations::ShapeOf(*chain.output()),
                   int(conv.kernel_size(0)), conv.pad_size() ? int(conv.pad(0)) : 0,
                   conv.stride_size() ? int(conv.stride(0)) : 1};
  const Kernels& kernels = activations->kernels();
  Normalisation folded;
  folded.norm = chain.TakeForwardOnly(IsFrozenBatchNorm);
  folded.scale = chain.TakeForwardOnly(IsChannelScale);
  shape.residual = kernels.blender(shape.convolved.channels) && chain.TakeForwardOnly(IsSumOfTwo);
  shape.relu = chain.Take(IsRelu);

  Chain pooled = chain;
  bool halves_only_even = false;
  if (const Layer<float>* pooling = pooled.Take(IsHalvingPool)) {
    const PoolingParameter& pool = pooling->layer_param().pooling_param();
    BlockShape halved = shape;
    halved.pool = true;
    halved.average = pool.pool() == PoolingParameter::AVE;
    // The kernels keep the odd last row, and would average it with nothing.
    const bool only_even = halved.average || pool.round_mode() == PoolingParameter::FLOOR;
    if (kernels.CanPool(halved) && (!only_even || shape.is_even())) {
      chain = pooled, shape = halved, halves_only_even = only_even;
    }
  }
  shape.trains = chain.trains();
  return std::make_unique<ConvolutionStep>(chain, activations, shape, folded, halves_only_even);
}

}  // namespace caffe
