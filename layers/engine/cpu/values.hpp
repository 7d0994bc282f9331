// The type in which activations are stored, for a file that is compiled once for each instruction
// set and type. Arithmetic is always in float.
#pragma once

#include "support/lanes.hpp"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace caffe {
namespace {

HOST_DEVICE Floats Load(const float* values) { return At(values); }
HOST_DEVICE void Store(Floats value, float* target) { At(target) = value; }

#ifdef __AVX512BF16__

using Value = uint16_t;

HOST_DEVICE Floats Load(const Value* values) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values));
  return Floats(Bits(_mm512_maskz_cvtepu16_epi32(-1, halves)) << 16);
}
HOST_DEVICE void Store(Floats value, Value* target) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), __m256i(_mm512_cvtneps_pbh(value)));
}

#else

using Value = float;

#endif

// Past the cache, where a vector fills a whole line of it.
HOST_DEVICE void Stream(Floats value, Value* target) {
#if defined(__AVX512F__) && !defined(__AVX512BF16__)
  _mm512_stream_ps(target, value);
#else
  Store(value, target);
#endif
}

HOST_DEVICE void FinishStreams() {
#ifdef __AVX512F__
  _mm_sfence();
#endif
}

}  // namespace
}  // namespace caffe
