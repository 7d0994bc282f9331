// Matrix products of one shape, one for each head of each sample, as Device::Multiply takes them.
#pragma once

#include <cstddef>

namespace caffe {

// Row-major matrices, which may lie among each other's columns.
template <typename T>
struct Matrices {
  T* values;
  int pitch;
  size_t sample_step, head_step;
  bool transposed = false;

  T* of(int sample, int head) const { return values + sample * sample_step + head * head_step; }
  Matrices turned() const { return {values, pitch, sample_step, head_step, !transposed}; }
};

// out (rows x columns) = factor * left (rows x depth) * right (depth x columns)
template <typename T>
struct Products {
  int samples, heads, rows, columns, depth;
  T factor;
  Matrices<const T> left, right;
  Matrices<T> out;
};

}  // namespace caffe
