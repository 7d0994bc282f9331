// The GPU's side of device.hpp.
#pragma once

#include "support/device.hpp"

namespace caffe {

struct WarpTeam {
  static constexpr int kSize = 32;
  __device__ int lane() const { return threadIdx.x; }
  __device__ bool leads() const { return lane() == 0; }
  __device__ Strided<kSize> Share(int count) const { return {lane(), count}; }
  __device__ void Sync() const { __syncwarp(); }
  template <typename T>
  __device__ T Sum(T value) const {
    for (int step = kSize / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
  }
  template <typename T>
  __device__ T Max(T value) const {
    for (int step = kSize / 2; step; step /= 2)
      value = max(value, __shfl_xor_sync(~0u, value, step));
    return value;
  }
};

template <typename Task>
__global__ void RunTeams(int count, Task task) {
  const int item = blockIdx.x * blockDim.y + threadIdx.y;
  if (item < count) task(WarpTeam(), item);
}

struct Gpu {
  template <typename Task>
  static void ForEach(int count, const Task& task) {
    constexpr int kTeams = 4;
    RunTeams<<<(count + kTeams - 1) / kTeams, dim3(WarpTeam::kSize, kTeams)>>>(count, task);
    CUDA_POST_KERNEL_CHECK;
  }

  // cuBLAS is column-major, so the operands swap.
  template <typename T>
  static void Multiply(const Products<T>& p) {
    const auto gemm = std::get<sizeof(T) == sizeof(double)>(
        std::pair(cublasSgemmStridedBatched, cublasDgemmStridedBatched));
    const auto form = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const T zero = 0;
    for (int head = 0; head < p.heads; ++head) {
      CUBLAS_CHECK(gemm(Caffe::cublas_handle(), form(p.right.transposed), form(p.left.transposed),
                        p.columns, p.rows, p.depth, &p.factor, p.right.of(0, head), p.right.pitch,
                        p.right.sample_step, p.left.of(0, head), p.left.pitch, p.left.sample_step,
                        &zero, p.out.of(0, head), p.out.pitch, p.out.sample_step, p.samples));
    }
  }

  template <typename T>
  static const T* Read(const Blob<T>* blob) {
    return blob->gpu_data();
  }
  template <typename T>
  static T* Write(Blob<T>* blob) {
    return blob->mutable_gpu_data();
  }
  template <typename T>
  static const T* ReadDiff(const Blob<T>* blob) {
    return blob->gpu_diff();
  }
  template <typename T>
  static T* WriteDiff(Blob<T>* blob) {
    return blob->mutable_gpu_diff();
  }
};

}  // namespace caffe
