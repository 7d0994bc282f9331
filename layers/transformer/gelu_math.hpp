// GELU and its slope, for a number or, on the CPU, for a vector of floats.
#pragma once

#include "support/elementary.hpp"

namespace caffe {

template <typename Real>
using ScalarOf = std::conditional_t<std::is_same_v<Real, double>, double, float>;

constexpr double kQuickGeluSlope = 1.702;

// The share of x that passes.
template <bool kQuick, typename Real>
HOST_DEVICE Real GeluGate(Real x) {
  if constexpr (kQuick) {
    const Real exponent = x * ScalarOf<Real>(-kQuickGeluSlope);
    return 1 / (1 + Exp(exponent > 40 ? 40 : exponent));
  } else {
    return Erfc(x * ScalarOf<Real>(-M_SQRT1_2)) / 2;
  }
}

template <bool kQuick, typename Real>
HOST_DEVICE Real GeluSlope(Real x) {
  const Real gate = GeluGate<kQuick>(x);
  if constexpr (kQuick) {
    return gate + x * Real(kQuickGeluSlope) * gate * (1 - gate);
  } else {
    return gate + x * Real(M_2_SQRTPI * M_SQRT1_2 / 2) * Exp(-x * x / 2);
  }
}

}  // namespace caffe
