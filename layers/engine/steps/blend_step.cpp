// Any of: BatchNorm, Scale, a residual sum, ReLU. With the batch's own statistics, it reads the
// input twice and writes once.
#include <utility>

#include "engine/steps/normalisation.hpp"
#include "engine/steps/step.hpp"

namespace caffe {
namespace {

class BlendStep : public Step {
 public:
  using Channels = Normalisation::Channels;

  BlendStep(const Chain& chain, const Activations* activations, Normalisation line, bool relu)
      : Step(chain, activations),
        line_(std::move(line)),
        measures_(line_.norm && !IsFrozenBatchNorm(line_.norm->layer_param())),
        relu_(relu) {}

  bool Prepare() override { return CanBlendInput() && (line_.norm || InputIsChannelsLast()); }

  void Forward() override {
    input_ = nullptr;
    const Activation input = TakeData(chain_.input());
    const Activation residual = chain_.residual() ? TakeData(chain_.residual()) : nullptr;
    shape_ = input->shape();
    if (measures_) {
      Measure(input->values());
    } else if (line_) {
      line_.UseStoredStatistics(shape_.channels);
    }
    if (chain_.trains() && NeedsMoments()) input_ = input;
    const Activation output = activations_.Reuse(residual.unique() ? residual : input);
    Blend blend = Between(input, output);
    if (line_) blend.scale = line_.gain.data(), blend.shift = line_.shift.data();
    if (residual) blend.other = residual->values();
    blend.relu = relu_;
    if (relu_ && chain_.trains()) blend.new_gates = gates_.Reserve<Gates>(shape_.gate_count());
    blender().Apply(blend);
    Publish(output, chain_.output()->data().get());
  }

  void Backward() override {
    Activation diff = TakeDiff(chain_.output());
    const Gates* gates = relu_ ? gates_.get<Gates>() : nullptr;
    if (gates && (chain_.residual_needs_diff() || !line_)) {
      const Activation gated = activations_.Reuse(diff);
      Blend blend = Between(diff, gated);
      blend.gates = std::exchange(gates, nullptr);
      blender().Apply(blend);
      diff = gated;
    }
    if (chain_.residual_needs_diff()) Publish(diff, chain_.residual()->diff().get());
    if (line_) diff = ThroughLine(std::move(diff), gates);
    if (chain_.input_needs_diff()) Publish(diff, chain_.input()->diff().get());
  }

 private:
  const Blender& blender() const { return *kernels_.blender(shape_.channels); }
  int rows() const { return shape_.pixels(); }
  Blend Between(const Activation& input, const Activation& output) const {
    return {rows(), shape_.channels, input->values(), output->values()};
  }
  bool Learns(int blob) const { return line_.scale && line_.scale->param_propagate_down(blob); }
  bool NeedsMoments() const { return measures_ || Learns(0) || Learns(1); }

  // About the first pixel, since squares about zero would cancel where the mean is large.
  void Measure(const void* input) {
    Channels mean(shape_.channels), offset(shape_.channels), variance(shape_.channels);
    kernels_.ToPlain({1, shape_.channels, 1, 1}, input, mean.data());
    blender().Sum({rows(), shape_.channels, input, input, mean.data(), mean.data()}, offset.data(),
                  variance.data());
    for (int c = 0; c < shape_.channels; ++c) {
      offset[c] /= rows();
      mean[c] += offset[c];
      variance[c] = std::max(variance[c] / rows() - offset[c] * offset[c], 0.f);
    }
    line_.UseBatchStatistics(mean, variance, rows());
  }

  // Gives Scale its gradients, and returns the input's diff if that is needed.
  Activation ThroughLine(Activation diff, const Gates* gates) {
    const Activation input = NeedsMoments() ? Recall(&input_) : nullptr;
    Channels total(shape_.channels), slope(shape_.channels);
    if (input) {
      blender().Sum({rows(), shape_.channels, diff->values(), input->values(), line_.mean.data(),
                     nullptr, gates},
                    total.data(), slope.data());
      caffe_mul(slope.size(), slope.data(), line_.inverse_deviation.data(), slope.data());
    }
    for (int blob : {0, 1}) {
      if (!Learns(blob)) continue;
      const GradientTarget target = GradientOf(line_.scale->blobs()[blob].get(), Caffe::CPU);
      for (int c = 0; c < shape_.channels; ++c) target.Put(c, blob ? total[c] : slope[c]);
    }
    if (!chain_.input_needs_diff()) return nullptr;
    const Activation input_diff = activations_.Reuse(input.unique() ? input : diff);
    Blend blend = Between(diff, input_diff);
    blend.gates = gates;
    blend.scale = line_.gain.data();
    if (measures_) {  // Each input also moved the mean and the variance.
      for (int c = 0; c < shape_.channels; ++c) {
        slope[c] *= -line_.gain[c] * line_.inverse_deviation[c] / rows();
        total[c] = -line_.gain[c] * total[c] / rows() - slope[c] * line_.mean[c];
      }
      blend.other = input->values(), blend.other_scale = slope.data(), blend.shift = total.data();
    }
    blender().Apply(blend);
    return input_diff;
  }

  Normalisation line_;
  const bool measures_, relu_;
  ImageShape shape_{};
  Activation input_;
  Buffer gates_{Caffe::CPU};
};

}  // namespace

std::unique_ptr<Step> MatchBlend(Chain chain, const Activations* activations) {
  Normalisation line;
  line.norm = chain.Take(IsBatchNorm);
  line.scale = chain.Take(IsChannelScale);
  chain.Take(IsSumOfTwo);
  const bool relu = chain.Take(IsRelu);
  return chain.empty() ? nullptr : std::make_unique<BlendStep>(chain, activations, line, relu);
}

}  // namespace caffe
