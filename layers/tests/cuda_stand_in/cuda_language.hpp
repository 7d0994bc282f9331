// What nvcc adds to C++. Each translated source is compiled after this.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <tuple>
#include <utility>

#include "caffe/caffe.hpp"  // First, since the libraries that it includes must not see __CUDACC__.
#include "kernels.hpp"

#define __CUDACC__
#define CUDA_STAND_IN
#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)

namespace stand_in {

template <typename Kernel>
struct Launch {
  Launch(const char* name, Kernel kernel, dim3 grid, dim3 block)
      : name(name), kernel(kernel), grid(grid), block(block) {}

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    using Bound = std::pair<Kernel, std::tuple<Arguments...>>;
    static_assert(sizeof(Bound) <= kMostArgumentBytes);
    const Bound bound{kernel, {arguments...}};
    RunKernel(name, grid, block, &bound, sizeof(bound), [](void* copy) {
      std::apply(static_cast<Bound*>(copy)->first, static_cast<Bound*>(copy)->second);
    });
  }

  const char* name;
  Kernel kernel;
  dim3 grid, block;
};

}  // namespace stand_in

inline void __syncthreads() { stand_in::WaitForBlock(); }
inline void __syncwarp() { stand_in::WaitForWarp(nullptr, 0); }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  static_assert(sizeof(T) % 4 == 0 && sizeof(T) <= sizeof(stand_in::Offer));
  const int lane = (threadIdx.y * blockDim.x + threadIdx.x) % stand_in::kWarpSize;
  return *reinterpret_cast<const T*>(stand_in::WaitForWarp(&value, sizeof(T)) + (lane ^ mask));
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = low | uint64_t(high) << 32;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}

// As CUDA's, these pass over a NaN.
template <typename A, typename B>
auto min(A a, B b) {
  return a < b || b != b ? a : b;
}
template <typename A, typename B>
auto max(A a, B b) {
  return a > b || b != b ? a : b;
}

template <typename T>
T atomicAdd(T* sum, T value) {
  return std::exchange(*sum, *sum + value);
}
template <typename T>
T atomicCAS(T* place, T expected, std::common_type_t<T> value) {
  return std::exchange(*place, *place == expected ? value : *place);
}
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
