// Element types, wide loads, and the launch of one thread an item.
#pragma once

#include <cuda_bf16.h>

#include "caffe/common.hpp"
#include "engine/gpu/group.hpp"

namespace caffe {

using Bf16 = __nv_bfloat16;

template <typename T>
struct alignas(16) Group {
  T value[kGroup];
};

template <typename Task>
__global__ void RunThreads(unsigned count, Task task) {
  const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < count) task(item);
}

template <typename Task>
void ForEachThread(size_t count, const Task& task) {
  constexpr int kThreads = 256;
  CHECK_LE(count, INT_MAX);
  RunThreads<<<(count + kThreads - 1) / kThreads, kThreads>>>(count, task);
  CUDA_POST_KERNEL_CHECK;
}

}  // namespace caffe
