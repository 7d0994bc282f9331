// exp, ln and erfc. On the CPU, those of floats have no branch and no call, so that the compiler
// turns a loop over them into vector code. They are right to about the precision of the argument.
#pragma once

#include <cmath>
#include <cstdint>

#include "support/portable.hpp"

namespace caffe {

template <typename Real>
HOST_DEVICE Real Exp(Real x) {
  return std::exp(x);
}
template <typename Real>
HOST_DEVICE Real LogOnePlus(Real x) {
  return std::log(1 + x);
}
template <typename Real>
HOST_DEVICE Real Erfc(Real x) {
  return std::erfc(x);
}

#ifndef __CUDACC__

// For floats below 88, or vectors of them whose integers are `Whole`. Results below 1e-30 become
// 0, which keeps slow denormal numbers out of what follows.
template <typename Whole, typename Real>
HOST_DEVICE Real ExpBySeries(Real x) {
  constexpr float kRounder = 3 << 22;  // Adding it leaves the nearest integer in the low bits.
  const Whole shifted = __builtin_bit_cast(Whole, x * float(M_LOG2E) + kRounder);
  const Whole twos = (shifted & 0x7fffff) - (1 << 22);
  Real r;
  if constexpr (sizeof(Real) == sizeof(float)) {
    r = x - twos * float(M_LN2);
  } else {
    r = x - __builtin_convertvector(twos, Real) * float(M_LN2);
  }
  Real sum = r * (1.f / 720) + 1.f / 120;
  sum = (((sum * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1;
  const Real result = (sum * r + 1) * __builtin_bit_cast(Real, ((twos + 127) & 0xff) << 23);
  return x < -69 ? 0 : result;
}

HOST_DEVICE float Exp(float x) { return ExpBySeries<int32_t>(x); }

// For 0 to 1, as 2 artanh(x / (2 + x)).
HOST_DEVICE float LogOnePlus(float x) {
  const float z = x / (2 + x), square = z > 1e-6f ? z * z : 0;
  float sum = 0;
#pragma GCC unroll 7
  for (int power = 13; power > 0; power -= 2) sum = sum * square + 2.f / power;
  return z * sum;
}

// Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
HOST_DEVICE float Erfc(float x) {
  const float t = 1 / (1 + 0.3275911f * std::abs(x));
  const float series =
      (((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t +
      0.254829592f;
  const float tail = series * t * Exp(-x * x);
  return x < 0 ? 2 - tail : tail;
}

#endif

}  // namespace caffe
