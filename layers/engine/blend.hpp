// The work on channels-last activations that is not a product, as plain data.
#pragma once

#include <cstdint>

namespace caffe {

// A row is one pixel's channels. Each strip of rows has one Gates for each channel, with a bit for
// each row whose ReLU was open.
constexpr int kStripRows = 12;
using Gates = uint16_t;

//   output = relu(gates * input * scale + other * other_scale + shift)
// Scales and shifts are by channel. A part that is null is left out.
struct Blend {
  int rows, channels;
  const void* input;
  void* output;  // May be the input, or the other.
  const Gates* gates = nullptr;
  const float *scale = nullptr, *shift = nullptr;
  const void* other = nullptr;
  const float* other_scale = nullptr;
  bool relu = false;
  Gates* new_gates = nullptr;
};

// For each channel, with g = gates * input - input_centre: the sums of g and of g (other - centre).
struct ChannelSums {
  int rows, channels;
  const void *input, *other;
  const float* centre;
  const float* input_centre = nullptr;
  const Gates* gates = nullptr;
};

struct PoolAxis {
  int size, pooled, kernel, stride, pad;
};

// As Caffe's Pooling. `winners`, if any, has for each output the input pixel that it came from.
struct Pool {
  int samples, channels;
  PoolAxis down, across;
  bool average;
  int32_t* winners;
};

}  // namespace caffe
