// The vector loops over rows, where a row is one pixel's channels. row_code.cpp is compiled once
// for each instruction set and type, so it may include only plain data and HOST_DEVICE functions.
//
// `void*` arguments hold values of the table's type. Channel counts and ranges are multiples of
// kChannelStep, and a range of rows starts at a strip.
#pragma once

#include "engine/blend.hpp"
#include "engine/cpu/vector_code.hpp"

namespace caffe {

struct RowCode {
  int value_bytes;

  void (*blend)(const Blend&, Range rows);
  // Of one strip, with `products` as the input.
  void (*blend_products)(const float* products, size_t pitch, const Blend&, Range rows,
                         Range channels);
  // Copies a blend's input through its gates. `sums`, if given, gains each channel's total.
  void (*copy_gated)(const Blend&, Range rows, Range channels, void* out, size_t pitch,
                     float* sums);
  void (*add_moments)(const ChannelSums&, Range rows, float* first, float* second);

  // One line of the output, or of the input's diff, counted across samples.
  void (*pool)(const Pool&, int line, const void* input, void* output);
  void (*unpool)(const Pool&, int line, const void* output_diff, void* input_diff);

  // These two take any count.
  void (*narrow)(size_t count, const float* in, void* out);
  void (*widen)(size_t count, const void* in, float* out);
  // Lays rows out as a Product's right operand, with a pitch of `columns`.
  void (*pack_right)(int rows, int columns, const void* in, size_t pitch, void* out);
};

// For floats, in the best instruction set that this CPU has.
const RowCode& FloatRows();

}  // namespace caffe
