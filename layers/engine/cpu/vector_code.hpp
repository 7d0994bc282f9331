// The loops that need the CPU's vector unit. vector_code.cpp is compiled once for each instruction
// set and type of activation, so it may include only plain data and HOST_DEVICE functions.
//
// Images are cut into tiles of 4 x 4 pixels, numbered across rows and then across samples.
// Channel counts and ranges are multiples of kChannelStep.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/descent.hpp"

namespace caffe {

constexpr int kChannelStep = 16;

struct Range {
  int first, count;
};

// A block's convolved image, or its diff, as it is stored.
struct TiledImage {
  void* values;  // Channels-last, in the table's type; half the height and width if pooled.
  int height, width, channels;
  bool relu, pool, average;
  const void* residual;  // Or null. It is added before the ReLU.
  // tiles x channels, or null: a bit for each pixel of the tile that passes the gradient.
  int32_t* gates;
};

// Value `place` of tile t and channel c, both counted within their ranges, is at
// values[place * place_pitch + t * tile_pitch + c].
struct TileBuffer {
  float* values;
  size_t place_pitch, tile_pitch;
};

// Tap (y, x) from input i to output o is at values[i * input_pitch + o * output_pitch + 3 y + x].
struct Filters {
  float* values;
  size_t input_pitch, output_pitch;
  bool turned;  // By 180 degrees.
};

struct VectorCode {
  // Image to buffer, through any gates. `sums`, if given, gains each channel's total.
  using Read = void(const TiledImage&, Range tiles, Range channels, const TileBuffer&, float* sums);
  Read* read_patches;    // With a border of one pixel, by InputTransform: 36 places.
  Read* read_gradients;  // By OutputGradientTransform: 36 places.

  // Buffer to image, with any bias, residual, ReLU and pooling; it sets the gates.
  using Write = void(const TileBuffer&, Range tiles, Range channels, const float* bias,
                     const TiledImage&);
  Write* write_products;  // By OutputTransform.

  // In these buffers, inputs take the place of tiles, and outputs that of channels.
  void (*transform_filters)(const Filters&, Range inputs, Range outputs, const TileBuffer&);
  // Adds to the filters the sum of `copies` buffers, `copy_pitch` apart.
  void (*add_filter_gradients)(const TileBuffer&, int copies, size_t copy_pitch, Range inputs,
                               Range outputs, const Filters&);

  void (*transpose)(int rows, int columns, const float* in, size_t in_pitch, float* out,
                    size_t out_pitch);
  void (*descend)(const Descent&, int count, const float* gradient, float* weight, float* history);
};

// For floats, in the best instruction set that this CPU has.
const VectorCode& Vectors();

}  // namespace caffe
