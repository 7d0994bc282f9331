// Max or average Pooling, with any window.
#include "engine/steps/step.hpp"

namespace caffe {
namespace {

class PoolingStep : public Step {
 public:
  using Step::Step;

  bool Prepare() override { return CanBlendInput(); }

  void Forward() override {
    const PoolingParameter& param =
        chain_.net().layers()[chain_.first()]->layer_param().pooling_param();
    const auto axis = [&](int index, int kernel, int stride, int pad) {
      const int size = chain_.input()->shape(index);
      return PoolAxis{size, chain_.output()->shape(index),
                      param.global_pooling() ? size : kernel ?: int(param.kernel_size()),
                      stride ?: int(param.stride()), pad ?: int(param.pad())};
    };
    const Activation input = TakeData(chain_.input());
    const Activation output = activations_.New(Activations::ShapeOf(*chain_.output()));
    shape_ = input->shape();
    pool_ = {shape_.samples, shape_.channels,
             axis(2, param.kernel_h(), param.stride_h(), param.pad_h()),
             axis(3, param.kernel_w(), param.stride_w(), param.pad_w()),
             param.pool() == PoolingParameter::AVE};
    if (chain_.trains() && !pool_.average) {
      pool_.winners = winners_.Reserve<int32_t>(output->shape().count());
    }
    kernels_.blender(shape_.channels)->Gather(pool_, input->values(), output->values());
    Publish(output, chain_.output()->data().get());
  }

  void Backward() override {
    if (!chain_.input_needs_diff()) return;
    const Activation diff = TakeDiff(chain_.output()), input_diff = activations_.New(shape_);
    kernels_.blender(shape_.channels)->Scatter(pool_, diff->values(), input_diff->values());
    Publish(input_diff, chain_.input()->diff().get());
  }

 private:
  ImageShape shape_{};
  Pool pool_{};
  Buffer winners_{Caffe::CPU};
};

}  // namespace

std::unique_ptr<Step> MatchPooling(Chain chain, const Activations* activations) {
  return chain.Take(IsPooling) ? std::make_unique<PoolingStep>(chain, activations) : nullptr;
}

}  // namespace caffe
