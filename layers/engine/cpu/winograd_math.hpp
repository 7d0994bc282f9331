// Winograd's F(4, 3) along one axis, at the points 0, 1, -1, 2, -2 and infinity:
//
//   4 outputs = A^T [ (G 3 taps) * (B^T 6 inputs) ]
//
// Applied along both axes it takes 36 products for what directly takes 144. Gradients use the
// transposes. Each function works on numbers and on vectors of them alike.
#pragma once

#include "support/portable.hpp"

namespace caffe {

struct InputTransform {  // B^T
  static constexpr int kIn = 6, kOut = 6;
  template <typename T>
  static HOST_DEVICE void Apply(const T (&d)[6], T (&v)[6]) {
    const T even1 = d[4] - 4 * d[2], odd1 = d[3] - 4 * d[1];
    const T even2 = d[4] - d[2], odd2 = d[3] - d[1];
    v[0] = 4 * d[0] - 5 * d[2] + d[4];
    v[1] = even1 + odd1;
    v[2] = even1 - odd1;
    v[3] = even2 + 2 * odd2;
    v[4] = even2 - 2 * odd2;
    v[5] = 4 * d[1] - 5 * d[3] + d[5];
  }
};

struct FilterTransform {  // G
  static constexpr int kIn = 3, kOut = 6;
  template <typename T>
  static HOST_DEVICE void Apply(const T (&g)[3], T (&u)[6]) {
    const T even1 = g[0] + g[2], even2 = g[0] + 4 * g[2];
    u[0] = 0.25f * g[0];
    u[1] = -1.f / 6 * (even1 + g[1]);
    u[2] = -1.f / 6 * (even1 - g[1]);
    u[3] = 1.f / 24 * (even2 + 2 * g[1]);
    u[4] = 1.f / 24 * (even2 - 2 * g[1]);
    u[5] = g[2];
  }
};

struct FilterGradientTransform {  // G^T
  static constexpr int kIn = 6, kOut = 3;
  template <typename T>
  static HOST_DEVICE void Apply(const T (&u)[6], T (&g)[3]) {
    const T sum1 = -1.f / 6 * (u[1] + u[2]), sum2 = 1.f / 24 * (u[3] + u[4]);
    g[0] = 0.25f * u[0] + sum1 + sum2;
    g[1] = 1.f / 6 * (u[2] - u[1]) + 1.f / 12 * (u[3] - u[4]);
    g[2] = sum1 + 4 * sum2 + u[5];
  }
};

struct OutputTransform {  // A^T
  static constexpr int kIn = 6, kOut = 4;
  template <typename T>
  static HOST_DEVICE void Apply(const T (&m)[6], T (&y)[4]) {
    const T even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4], odd2 = m[3] - m[4];
    y[0] = m[0] + even1 + even2;
    y[1] = odd1 + 2 * odd2;
    y[2] = even1 + 4 * even2;
    y[3] = odd1 + 8 * odd2 + m[5];
  }
};

struct OutputGradientTransform {  // A
  static constexpr int kIn = 4, kOut = 6;
  template <typename T>
  static HOST_DEVICE void Apply(const T (&y)[4], T (&m)[6]) {
    const T even1 = y[0] + y[2], odd1 = y[1] + y[3];
    const T even2 = y[0] + 4 * y[2], odd2 = y[1] + 4 * y[3];
    m[0] = y[0];
    m[1] = even1 + odd1;
    m[2] = even1 - odd1;
    m[3] = even2 + 2 * odd2;
    m[4] = even2 - 2 * odd2;
    m[5] = y[3];
  }
};

// Transforms a square along both axes: load(row, column) in, store(row, column, value) out.
template <typename Transform, typename Load, typename Store>
HOST_DEVICE void TransformSquare(const Load& load, const Store& store) {
  constexpr int kIn = Transform::kIn, kOut = Transform::kOut;
  using T = decltype(load(0, 0));
  T rows[kIn][kOut], line[kIn], result[kOut];
#pragma GCC unroll 6
  for (int y = 0; y < kIn; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < kIn; ++x) line[x] = load(y, x);
    Transform::Apply(line, rows[y]);
  }
#pragma GCC unroll 6
  for (int x = 0; x < kOut; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < kIn; ++y) line[y] = rows[y][x];
    Transform::Apply(line, result);
#pragma GCC unroll 6
    for (int y = 0; y < kOut; ++y) store(y, x, result[y]);
  }
}

}  // namespace caffe
