// The fast engine's GPU side: activations in float (multiplied as TF32) or in bf16.
#include "engine/gpu/convolver.cuh"
#include "engine/gpu/multiplier.cuh"

namespace caffe {
namespace {

// Many parameters in one launch: most are biases, too small to be worth one each.
struct UpdateBatch {
  static constexpr int kMost = 48, kThreads = 256, kPerBlock = 4 * kThreads;
  ParameterUpdate updates[kMost];
  int first_block[kMost + 1];
};

__global__ void UpdateParameters(const __grid_constant__ UpdateBatch batch) {
  int which = 0;
  while (blockIdx.x >= batch.first_block[which + 1]) ++which;
  const ParameterUpdate& update = batch.updates[which];
  const int first = (blockIdx.x - batch.first_block[which]) * batch.kPerBlock + threadIdx.x;
  float gradient[4], weight[4], history[4];
#pragma unroll
  for (int j = 0, i = first; j < 4; ++j, i += batch.kThreads) {
    if (i >= update.count) continue;
    gradient[j] = update.gradient[i], weight[j] = update.weight[i], history[j] = update.history[i];
  }
#pragma unroll
  for (int j = 0, i = first; j < 4; ++j, i += batch.kThreads) {
    if (i >= update.count) continue;
    update.descent.Apply(gradient[j], weight[j], history[j]);
    update.weight[i] = weight[j], update.history[i] = history[j];
  }
}

template <typename T>
class GpuKernels : public Kernels {
 public:
  Caffe::Brew mode() const override { return Caffe::GPU; }
  size_t value_bytes() const override { return sizeof(T); }

  void ToChannelsLast(const ImageShape& shape, const float* plain, void* out) const override {
    PackChannelsLast(shape, plain, shape.count() / shape.samples, static_cast<T*>(out));
  }
  void ToPlain(const ImageShape& shape, const void* values, float* plain) const override {
    UnpackChannelsLast(shape, static_cast<const T*>(values), shape.count() / shape.samples,
                       {plain, false});
  }

  bool CanPool(const BlockShape& shape) const override { return !shape.average; }
  std::unique_ptr<Convolver> MakeConvolver(const BlockShape& shape) const override {
    return GpuConvolver<T>::Covers(shape) ? std::make_unique<GpuConvolver<T>>(shape, cudnn_)
                                          : nullptr;
  }
  std::unique_ptr<Multiplier> MakeMultiplier(const ProductShape& shape) const override {
    return GpuMultiplier<T>::Covers(shape) ? std::make_unique<GpuMultiplier<T>>(shape) : nullptr;
  }

  void Update(const std::vector<ParameterUpdate>& updates) const override {
    for (size_t next = 0; next < updates.size();) {
      UpdateBatch batch{};
      int blocks = 0;
      for (int i = 0; i < batch.kMost && next < updates.size(); ++i, ++next) {
        batch.updates[i] = updates[next];
        blocks += (updates[next].count + batch.kPerBlock - 1) / batch.kPerBlock;
        batch.first_block[i + 1] = blocks;
      }
      UpdateParameters<<<blocks, batch.kThreads>>>(batch);
      CUDA_POST_KERNEL_CHECK;
    }
  }

 private:
  const std::shared_ptr<CudnnContext> cudnn_ = CudnnContext::OfCurrentDevice();
};

}  // namespace

std::shared_ptr<Kernels> MakeGpuKernels(NetParameter::Precision precision) {
  if (precision != NetParameter::BF16) return std::make_shared<GpuKernels<float>>();
  return std::make_shared<GpuKernels<Bf16>>();
}

}  // namespace caffe
