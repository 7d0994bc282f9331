// What follows a convolution (bias, ReLU, 2 x 2 max pooling) in one pass over memory each way.
#pragma once

#include <algorithm>

#include "engine/buffer.hpp"
#include "engine/gpu/values.cuh"
#include "engine/kernels.hpp"

namespace caffe {

// The inputs of one group of one output pixel. Windows at an odd edge are cut short, as in Caffe.
template <int kSide>
struct Window {
  __device__ Window(const ImageShape& shape, unsigned pixel, unsigned group)
      : groups(shape.channels / kGroup), width(shape.width) {
    const unsigned across = (shape.width + kSide - 1) / kSide;
    const unsigned down = (shape.height + kSide - 1) / kSide;
    const unsigned x = pixel % across * kSide, y = pixel / across % down * kSide;
    first = ((pixel / across / down * shape.height + y) * width + x) * groups + group;
    columns = shape.width - x;
    rows = shape.height - y;
  }
  __device__ bool Has(int place) const { return place % kSide < columns && place / kSide < rows; }
  __device__ unsigned At(int place) const {
    return first + (place / kSide * width + place % kSide) * groups;
  }
  unsigned groups, width, first, columns, rows;
};

// With kSide 1 there is no pooling, `output` may be `convolved`, and `winners` is unused.
// A winner has 4 bits a channel, one for each place in the window that gets the gradient.
template <int kSide, typename T>
void Activate(const BlockShape& shape, const T* convolved, const float* bias, T* output,
              unsigned* winners) {
  const unsigned groups = shape.convolved.channels / kGroup;
  ForEachThread(shape.output().count() / kGroup, [=] __device__(unsigned i) {
    const Window<kSide> window(shape.convolved, i / groups, i % groups);
    Group<T> inputs[kSide * kSide], result;
#pragma unroll
    for (int place = 0; place < kSide * kSide; ++place) {
      inputs[place] =
          reinterpret_cast<const Group<T>*>(convolved)[window.At(window.Has(place) ? place : 0)];
    }
    unsigned bits = 0;
#pragma unroll
    for (int c = 0; c < kGroup; ++c) {
      float best = inputs[0].value[c];
      unsigned winner = 1;
#pragma unroll
      for (int place = 1; place < kSide * kSide; ++place) {
        const float value = inputs[place].value[c];
        if (value > best) best = value, winner = 1 << place;
      }
      if (bias) best += bias[i % groups * kGroup + c];
      if (shape.relu && best <= 0) best = 0, winner = 0;
      result.value[c] = best;
      bits |= winner << 4 * c;
    }
    reinterpret_cast<Group<T>*>(output)[i] = result;
    if (kSide > 1) winners[i] = bits;
  });
}

// The two gradients below handle one group of one output pixel, and add it to `sums`.
template <typename T>
struct Unpool {
  ImageShape convolved;
  const unsigned* winners;
  const Group<T>* output_diff;
  Group<T>* convolved_diff;

  __device__ void operator()(unsigned pixel, unsigned group, float* sums) const {
    const Window<2> window(convolved, pixel, group);
    const Group<T> diff = output_diff[pixel * window.groups + group];
    const unsigned bits = winners[pixel * window.groups + group];
#pragma unroll
    for (int c = 0; c < kGroup; ++c) sums[c] += bits >> 4 * c & 15 ? float(diff.value[c]) : 0;
#pragma unroll
    for (int place = 0; place < 4; ++place) {
      Group<T> share;
#pragma unroll
      for (int c = 0; c < kGroup; ++c) {
        share.value[c] = bits >> (4 * c + place) & 1 ? diff.value[c] : T(0.f);
      }
      if (window.Has(place)) convolved_diff[window.At(place)] = share;
    }
  }
};

template <typename T>
struct MaskDiff {
  unsigned groups;
  const Group<T>* rectified;  // Null without ReLU.
  Group<T>* diff;

  __device__ void operator()(unsigned pixel, unsigned group, float* sums) const {
    Group<T> values = diff[pixel * groups + group];
    if (rectified) {
      const Group<T> output = rectified[pixel * groups + group];
#pragma unroll
      for (int c = 0; c < kGroup; ++c) {
        if (!(float(output.value[c]) > 0)) values.value[c] = 0.f;
      }
      diff[pixel * groups + group] = values;
    }
#pragma unroll
    for (int c = 0; c < kGroup; ++c) sums[c] += float(values.value[c]);
  }
};

constexpr int kSumThreads = 256;

template <typename Gradient>
__global__ void SumWithinBlocks(Gradient gradient, unsigned pixels, unsigned groups,
                                float* partial /* gridDim.y x channels */) {
  __shared__ float by_thread[kSumThreads * kGroup];
  const unsigned group = blockIdx.x * blockDim.x + threadIdx.x;
  float sums[kGroup] = {};
  for (unsigned pixel = blockIdx.y * blockDim.y + threadIdx.y; pixel < pixels && group < groups;
       pixel += gridDim.y * blockDim.y) {
    gradient(pixel, group, sums);
  }
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * kGroup;
  for (int c = 0; c < kGroup; ++c) by_thread[thread * kGroup + c] = sums[c];
  __syncthreads();
  for (unsigned c = thread; c < width; c += blockDim.x * blockDim.y) {
    float sum = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) sum += by_thread[y * width + c];
    const unsigned channel = blockIdx.x * width + c;
    if (channel < groups * kGroup) partial[blockIdx.y * groups * kGroup + channel] = sum;
  }
}

// Launched with blocks of 8 x 128.
static __global__ void SumColumnsKernel(const float* matrix, int rows, int columns,
                                        GradientTarget sums) {
  __shared__ float by_row[128][8];
  const int column = blockIdx.x * 8 + threadIdx.x;
  float sum = 0;
  for (int row = threadIdx.y; row < rows && column < columns; row += 128) {
    sum += matrix[size_t(row) * columns + column];
  }
  by_row[threadIdx.y][threadIdx.x] = sum;
  for (int half = 64; half; half /= 2) {
    __syncthreads();
    if (threadIdx.y < half)
      by_row[threadIdx.y][threadIdx.x] += by_row[threadIdx.y + half][threadIdx.x];
  }
  if (threadIdx.y == 0 && column < columns) sums.Put(column, by_row[0][threadIdx.x]);
}

inline void SumColumns(const float* matrix, int rows, int columns, GradientTarget sums) {
  if (!sums.values) return;
  SumColumnsKernel<<<(columns + 7) / 8, dim3(8, 128)>>>(matrix, rows, columns, sums);
  CUDA_POST_KERNEL_CHECK;
}

// Runs `gradient` on every output pixel. The bias gradient is summed in a fixed order, not with
// atomics.
template <typename Gradient>
void BackpropagateActivation(const Gradient& gradient, const ImageShape& output, Buffer* scratch,
                             GradientTarget bias_gradient) {
  const unsigned groups = output.channels / kGroup, across = std::min(groups, 64u);
  const dim3 block(across, kSumThreads / across);
  const dim3 grid((groups + across - 1) / across,
                  std::min<size_t>((output.pixels() + block.y - 1) / block.y, 1024));
  float* partial = scratch->Reserve<float>(grid.y * output.channels);
  SumWithinBlocks<<<grid, block>>>(gradient, output.pixels(), groups, partial);
  CUDA_POST_KERNEL_CHECK;
  SumColumns(partial, grid.y, output.channels, bias_gradient);
}

}  // namespace caffe
