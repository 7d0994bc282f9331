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

}  // namespace
}  // namespace caffe
