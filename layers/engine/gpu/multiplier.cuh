// An inner product on cuBLAS, with an update that forms the gradient in registers.
// At small batches all of it is bound by the weights' trips through memory.
#pragma once

#include <type_traits>

#include "caffe/util/math_functions.hpp"
#include "engine/gpu/activation.cuh"

namespace caffe {

template <typename T>
struct alignas(4 * sizeof(T)) Four {
  T value[4];
};

// A block updates a tile of weights; a thread takes kRows rows by 4 columns of it.
struct UpdateTile {
  static constexpr int kRows = 8, kWarps = 8, kOutputs = kRows * kWarps, kInputs = 4 * 32;
  static constexpr int kSamples = 32;  // Of the factors, in shared memory at a time.
};

template <typename T>
__global__ void __launch_bounds__(32 * UpdateTile::kWarps, 3)
    UpdateFromFactors(ProductShape shape, Descent descent,
                      const float* __restrict__ input /* samples x inputs */,
                      const float* __restrict__ output_diff /* samples x outputs */,
                      Four<float>* __restrict__ weights, Four<float>* __restrict__ history,
                      Four<T>* __restrict__ packed /* or null */) {
  using Tile = UpdateTile;
  __shared__ Four<float> inputs[Tile::kSamples][32];
  __shared__ __align__(16) float diffs[Tile::kSamples][Tile::kOutputs];
  const int column = blockIdx.x * 32 + threadIdx.x, columns = shape.inputs / 4;
  const int tile_row = blockIdx.y * Tile::kOutputs,
            first_row = tile_row + threadIdx.y * Tile::kRows;

  Four<float> gradient[Tile::kRows] = {};
  for (int first = 0; first < shape.samples; first += Tile::kSamples) {
    __syncthreads();
#pragma unroll
    for (int n = threadIdx.y; n < Tile::kSamples; n += Tile::kWarps) {
      const int sample = first + n;
      const bool present = sample < shape.samples;
      inputs[n][threadIdx.x] =
          present && column < columns
              ? reinterpret_cast<const Four<float>*>(input)[sample * columns + column]
              : Four<float>{};
      for (int r = threadIdx.x; r < Tile::kOutputs; r += 32) {
        const bool inside = present && tile_row + r < shape.outputs;
        diffs[n][r] = inside ? output_diff[sample * shape.outputs + tile_row + r] : 0;
      }
    }
    __syncthreads();
#pragma unroll 4
    for (int n = 0; n < Tile::kSamples; ++n) {
      const Four<float> x = inputs[n][threadIdx.x];
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r) {
        const float diff = diffs[n][threadIdx.y * Tile::kRows + r];
#pragma unroll
        for (int c = 0; c < 4; ++c) gradient[r].value[c] += diff * x.value[c];
      }
    }
  }
  if (column >= columns) return;
  constexpr int kAtOnce = 4;  // Rows in flight: more would cost registers, and so resident blocks.
#pragma unroll
  for (int top = 0; top < Tile::kRows; top += kAtOnce) {
    Four<float> weight[kAtOnce], step[kAtOnce];
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      const int at = min(first_row + top + r, shape.outputs - 1) * columns + column;
      weight[r] = weights[at];
      step[r] = history[at];
    }
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      if (first_row + top + r >= shape.outputs) return;
      Four<T> rounded;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        descent.Apply(gradient[top + r].value[c], weight[r].value[c], step[r].value[c]);
        rounded.value[c] = weight[r].value[c];
      }
      const int at = (first_row + top + r) * columns + column;
      weights[at] = weight[r];
      history[at] = step[r];
      if (packed) packed[at] = rounded;
    }
  }
}

// `values` in type T: themselves if that is float, or else a rounded copy in `buffer`.
template <typename T>
const void* Rounded(const float* values, size_t count, Buffer* buffer) {
  if (std::is_same_v<T, float>) return values;
  T* out = buffer->Reserve<T>(count);
  ForEachThread(count, [=] __device__(unsigned i) { out[i] = values[i]; });
  return out;
}

inline void AddBias(const ProductShape& shape, const float* bias, float* output) {
  ForEachThread(size_t(shape.samples) * shape.outputs,
                [=] __device__(unsigned i) { output[i] += bias[i % shape.outputs]; });
}

template <typename T>
class GpuMultiplier : public Multiplier {
 public:
  static bool Covers(const ProductShape& shape) {
    return shape.inputs % 4 == 0 && shape.outputs < 65536 * UpdateTile::kOutputs;
  }
  explicit GpuMultiplier(const ProductShape& shape) : shape_(shape) {}

  void Pack(const float* weights) override {
    Rounded<T>(weights, size_t(shape_.inputs) * shape_.outputs, &weights_);
  }

  void Forward(const float* input, const float* weights, const float* bias,
               float* output) override {
    const auto [samples, inputs, outputs] = shape_;
    Gemm(CUBLAS_OP_T, CUBLAS_OP_N, outputs, samples, inputs, Packed(weights),
         Rounded<T>(input, samples * inputs, &rounded_), kType, {output, false});
    if (bias) AddBias(shape_, bias, output);
  }

  void Backward(const float* input, const float* weights, const float* output_diff,
                float* input_diff, GradientTarget bias_gradient) override {
    const auto [samples, inputs, outputs] = shape_;
    caffe_copy(samples * inputs, input, input_.Reserve<float>(samples * inputs));
    caffe_copy(samples * outputs, output_diff, output_diff_.Reserve<float>(samples * outputs));
    SumColumns(output_diff, samples, outputs, bias_gradient);
    if (!input_diff) return;
    Gemm(CUBLAS_OP_N, CUBLAS_OP_N, inputs, samples, outputs, Packed(weights),
         Rounded<T>(output_diff, samples * outputs, &rounded_), kType, {input_diff, false});
  }

  void WriteGradient(GradientTarget gradient) override {
    Gemm(CUBLAS_OP_N, CUBLAS_OP_T, shape_.inputs, shape_.outputs, shape_.samples,
         input_.get<float>(), output_diff_.get<float>(), CUDA_R_32F, gradient);
  }

  void Update(const Descent& descent, float* weights, float* history) override {
    using Tile = UpdateTile;
    const dim3 grid((shape_.inputs + Tile::kInputs - 1) / Tile::kInputs,
                    (shape_.outputs + Tile::kOutputs - 1) / Tile::kOutputs);
    UpdateFromFactors<<<grid, dim3(32, Tile::kWarps)>>>(
        shape_, descent, input_.get<float>(), output_diff_.get<float>(),
        reinterpret_cast<Four<float>*>(weights), reinterpret_cast<Four<float>*>(history),
        weights_.get<Four<T>>());
    CUDA_POST_KERNEL_CHECK;
  }

 private:
  static constexpr cudaDataType kType = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16BF;

  const void* Packed(const float* weights) const {
    return std::is_same_v<T, float> ? weights : weights_.get<void>();
  }

  // cuBLAS is column-major: out is m x n, and k is summed over.
  static void Gemm(cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
                   const void* a, const void* b, cudaDataType type, GradientTarget out) {
    const float one = 1, beta = out.add;
    CUBLAS_CHECK(cublasGemmEx(
        Caffe::cublas_handle(), a_op, b_op, m, n, k, &one, a, type, a_op == CUBLAS_OP_N ? m : k, b,
        type, b_op == CUBLAS_OP_N ? k : n, &beta, out.values, CUDA_R_32F, m,
        type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT));
  }

  const ProductShape shape_;
  Buffer weights_{Caffe::GPU}, rounded_{Caffe::GPU}, input_{Caffe::GPU}, output_diff_{Caffe::GPU};
};

}  // namespace caffe
