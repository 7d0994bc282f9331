// exp, ln and erfc. On the CPU, those of floats have no branch and no call, so that the compiler
// turns a loop over them into vector code, and exp and erfc also take vectors of floats. They are
// right to about the precision of the argument.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "support/portable.hpp"

namespace caffe {

#ifdef __CUDACC__
template <typename Real>
constexpr bool kBySeries = false;
#else
template <typename Real>
constexpr bool kBySeries = !std::is_same_v<Real, double>;
#endif

// A series needs x to be below 88. Its results below 1e-30 become 0, which keeps slow denormal
// numbers out of what follows.
template <typename Real>
HOST_DEVICE Real Exp(Real x) {
  if constexpr (kBySeries<Real>) {
    constexpr bool kIsVector = sizeof(Real) > sizeof(float);
    using Whole = std::conditional_t<kIsVector, decltype(x < 0), int32_t>;
    constexpr float kRounder = 3 << 22;  // Adding it leaves the nearest integer in the low bits.
    const Whole shifted = __builtin_bit_cast(Whole, x * float(M_LOG2E) + kRounder);
    const Whole twos = (shifted & 0x7fffff) - (1 << 22);
    Real r;
    if constexpr (kIsVector) {
      r = x - __builtin_convertvector(twos, Real) * float(M_LN2);
    } else {
      r = x - twos * float(M_LN2);
    }
    Real sum = r * (1.f / 720) + 1.f / 120;
    sum = (((sum * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1;
    const Real result = (sum * r + 1) * __builtin_bit_cast(Real, ((twos + 127) & 0xff) << 23);
    return x < -69 ? 0 : result;
  } else {
    return std::exp(x);
  }
}

// The series is 2 artanh(x / (2 + x)), for 0 to 1.
template <typename Real>
HOST_DEVICE Real LogOnePlus(Real x) {
  if constexpr (kBySeries<Real>) {
    const float z = x / (2 + x), square = z > 1e-6f ? z * z : 0;
    float sum = 0;
#ifndef __CUDACC__
#pragma GCC unroll 7
#endif
    for (int power = 13; power > 0; power -= 2) sum = sum * square + 2.f / power;
    return z * sum;
  } else {
    return std::log(1 + x);
  }
}

// The series is Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
template <typename Real>
HOST_DEVICE Real Erfc(Real x) {
  if constexpr (kBySeries<Real>) {
    const Real t = 1 / (1 + 0.3275911f * (x < 0 ? -x : x));
    const Real series =
        (((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t +
        0.254829592f;
    const Real tail = series * t * Exp(-x * x);
    return x < 0 ? 2 - tail : tail;
  } else {
    return std::erfc(x);
  }
}

}  // namespace caffe
