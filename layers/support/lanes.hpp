// The CPU's vectors, for a file that is compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "support/portable.hpp"

namespace caffe {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// One value of kLanes neighbouring channels or samples.
typedef float Floats __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef int32_t Bits __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

HOST_DEVICE Floats& At(float* values) { return *reinterpret_cast<Floats*>(values); }
HOST_DEVICE Floats At(const float* values) { return *reinterpret_cast<const Floats*>(values); }
HOST_DEVICE Bits& At(int32_t* bits) { return *reinterpret_cast<Bits*>(bits); }

HOST_DEVICE Bits LaneNumbers() {
  Bits numbers;
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}
HOST_DEVICE Floats Add(Floats a, Floats b) { return a + b; }
HOST_DEVICE Floats Most(Floats a, Floats b) { return a > b ? a : b; }
HOST_DEVICE Floats Least(Floats a, Floats b) { return a < b ? a : b; }

// Every lane gets the result.
template <Floats kJoin(Floats, Floats)>
HOST_DEVICE Floats AcrossLanes(Floats x) {
#pragma GCC unroll 4
  for (int step = kLanes / 2; step; step /= 2)
    x = kJoin(x, __builtin_shuffle(x, LaneNumbers() ^ step));
  return x;
}

}  // namespace
}  // namespace caffe
