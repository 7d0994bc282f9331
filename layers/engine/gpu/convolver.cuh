// A convolution block on cuDNN.
#pragma once

#include <optional>
#include <type_traits>

#include "engine/gpu/activation.cuh"
#include "engine/gpu/cudnn_context.hpp"
#include "engine/gpu/layout.cuh"
#include "engine/gpu/stem.cuh"

namespace caffe {

template <typename T>
class GpuConvolver : public Convolver {
 public:
  static bool Covers(const BlockShape& shape) {
    return shape.convolved.channels % kGroup == 0 && AsCudnnSees(shape).input.count() <= INT_MAX;
  }

  GpuConvolver(const BlockShape& shape, std::shared_ptr<CudnnContext> cudnn)
      : cudnn_(std::move(cudnn)),
        shape_(shape),
        cudnn_shape_(AsCudnnSees(shape)),
        filters_{shape.convolved.channels, shape.input.channels, shape.kernel, shape.kernel},
        pitch_(cudnn_shape_.input.channels * cudnn_shape_.kernel * cudnn_shape_.kernel) {
    if (std::is_same_v<T, Bf16> && Stem::Covers(shape)) stem_.emplace(shape);
  }

  bool NeedsOutput() const override { return shape_.relu && !shape_.pool; }

  void Pack(const float* weights) override {
    PackChannelsLast(filters_, weights, pitch_, weights_.Reserve<T>(filters_.samples * pitch_));
  }

  void Forward(const void* input, const float* bias, const void*, void* output) override {
    if (stem_) return stem_->Forward(input, weights_.get<T>(), bias, output);
    if (unfolds()) input = Unfolded(input);
    T* result = static_cast<T*>(output);
    const T* weights = weights_.get<T>();
    if (shape_.pool) {
      // Pooling reads everything again anyway, so it adds the bias, and cuDNN has its widest
      // choice.
      T* convolved = convolved_.Reserve<T>(shape_.convolved.count());
      Run(CudnnProblem::kForward, {input, weights, convolved});
      Activate<2>(shape_, convolved, bias, result,
                  winners_.Reserve<unsigned>(shape_.output().count() / kGroup));
      return;
    }
    const CudnnOperands fused{input, weights, result, bias};
    if (bias && cudnn_->TryRun(Problem(CudnnProblem::kForwardBiased), fused)) return;
    Run(CudnnProblem::kForward, {input, weights, result});
    if (bias || shape_.relu) Activate<1>(shape_, result, bias, result, nullptr);
  }

  void Backward(const void* input, const float*, const void* output, void* output_diff,
                void* input_diff, GradientTarget weight_gradient,
                GradientTarget bias_gradient) override {
    if (stem_ && !input_diff) {
      return stem_->Backward(input, output_diff, weight_gradient, bias_gradient);
    }
    if (unfolds()) input = stem_ ? Unfolded(input) : unfolded_.get<T>();
    auto* diff = static_cast<Group<T>*>(output_diff);
    if (shape_.pool) {
      // The winners hold all that is needed of the convolved values, so their diff replaces them.
      const Unpool<T> unpool{shape_.convolved, winners_.get<unsigned>(), diff,
                             convolved_.get<Group<T>>()};
      BackpropagateActivation(unpool, shape_.output(), &partial_sums_, bias_gradient);
      diff = unpool.convolved_diff;
    } else if (shape_.relu || bias_gradient.values) {
      const MaskDiff<T> mask{unsigned(shape_.convolved.channels / kGroup),
                             shape_.relu ? static_cast<const Group<T>*>(output) : nullptr, diff};
      BackpropagateActivation(mask, shape_.output(), &partial_sums_, bias_gradient);
    }
    const auto propagate = [&] {
      if (input_diff) Propagate(diff, static_cast<T*>(input_diff));
    };
    if (!weight_gradient.values) return propagate();
    T* packed = weight_diff_.Reserve<T>(filters_.samples * pitch_);
    cudnn_->RunBeside(Problem(CudnnProblem::kWeightGradient), {input, packed, diff}, propagate);
    UnpackChannelsLast(filters_, packed, pitch_, weight_gradient);
  }

 private:
  bool unfolds() const { return shape_.input.channels % kGroup != 0; }
  const T* Unfolded(const void* input) {
    T* unfolded = unfolded_.Reserve<T>(cudnn_shape_.input.count());
    Unfold(shape_, static_cast<const T*>(input), pitch_, unfolded);
    return unfolded;
  }

  CudnnProblem Problem(CudnnProblem::Pass pass) const {
    return {pass, cudnn_shape_, std::is_same_v<T, float> ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16};
  }
  void Run(CudnnProblem::Pass pass, const CudnnOperands& operands) const {
    cudnn_->Run(Problem(pass), operands);
  }

  void Propagate(const void* convolved_diff, T* input_diff) {
    T* target = unfolds() ? unfolded_diff_.Reserve<T>(cudnn_shape_.input.count()) : input_diff;
    Run(CudnnProblem::kInputGradient, {target, weights_.get<T>(), convolved_diff});
    if (unfolds()) Fold(shape_, target, pitch_, input_diff);
  }

  const std::shared_ptr<CudnnContext> cudnn_;
  const BlockShape shape_, cudnn_shape_;
  const ImageShape filters_;
  const int pitch_;  // Values in one packed filter.
  std::optional<StemConvolver> stem_;
  Buffer weights_{Caffe::GPU}, weight_diff_{Caffe::GPU}, unfolded_{Caffe::GPU},
      unfolded_diff_{Caffe::GPU}, convolved_{Caffe::GPU}, winners_{Caffe::GPU},
      partial_sums_{Caffe::GPU};
};

}  // namespace caffe
