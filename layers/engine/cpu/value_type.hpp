// The CPU's code for one type of activation: float or bf16.
#pragma once

#include "engine/cpu/row_code.hpp"
#include "engine/cpu/vector_code.hpp"

namespace caffe {

struct ValueType {
  const VectorCode& tiles;
  const RowCode& rows;

  size_t bytes() const { return rows.value_bytes; }
  bool is_bf16() const { return bytes() < sizeof(float); }
  // Products and transposes move words of 32 bits, which hold one value or two.
  int Words(int values) const { return (values * bytes() + sizeof(float) - 1) / sizeof(float); }
  // The least pitch for so many values that is an odd number of cache lines.
  int OddPitch(int values) const {
    return ((Words(values) + kChannelStep - 1) / kChannelStep | 1) * kChannelStep * sizeof(float) /
           bytes();
  }
  char* At(const void* values, size_t index) const {
    return static_cast<char*>(const_cast<void*>(values)) + index * bytes();
  }
};

}  // namespace caffe
