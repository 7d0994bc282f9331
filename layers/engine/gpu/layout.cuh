// Conversions between Caffe's layout and channels-last. Filters convert as images do.
#pragma once

#include "engine/gpu/values.cuh"
#include "engine/kernels.hpp"

namespace caffe {

// `pitch` is the distance between samples on the channels-last side.
template <typename T>
void PackChannelsLast(const ImageShape& shape, const float* plain, unsigned pitch, T* out) {
  const unsigned channels = shape.channels, area = shape.height * shape.width;
  ForEachThread(shape.count(), [=] __device__(unsigned i) {
    const unsigned sample = i / (channels * area), within = i % (channels * area);
    out[sample * pitch + within] =
        plain[(sample * channels + within % channels) * area + within / channels];
  });
}

template <typename T>
void UnpackChannelsLast(const ImageShape& shape, const T* values, unsigned pitch,
                        GradientTarget plain) {
  const unsigned channels = shape.channels, area = shape.height * shape.width;
  ForEachThread(shape.count(), [=] __device__(unsigned i) {
    const unsigned sample = i / (channels * area), within = i % (channels * area);
    plain.Put(i, values[sample * pitch + within % area * channels + within / area]);
  });
}

// Tensor cores need channels in groups, and a photograph has three. So each output pixel's whole
// window becomes its channels, and the convolution becomes 1 x 1.
template <typename T>
void Unfold(const BlockShape& shape, const T* input, int columns,
            T* unfolded /* output pixels x columns */) {
  const unsigned groups = columns / kGroup;
  ForEachThread(shape.convolved.pixels() * groups, [=] __device__(unsigned i) {
    const ImageShape &in = shape.input, &out = shape.convolved;
    const unsigned pixel = i / groups, line = pixel / out.width, sample = line / out.height;
    // A row of the window is one run of memory.
    const int run = shape.kernel * in.channels, row_length = in.width * in.channels;
    const int left = (int(pixel % out.width) * shape.stride - shape.pad) * in.channels;
    const int top = int(line % out.height) * shape.stride - shape.pad;
    int row = i % groups * kGroup / run, along = i % groups * kGroup % run;
    Group<T> window;
#pragma unroll
    for (int j = 0; j < kGroup; ++j) {
      const unsigned y = top + row, x = left + along;  // Negative ones wrap to large.
      const bool inside = row < shape.kernel && y < in.height && x < row_length;
      window.value[j] = inside ? input[(sample * in.height + y) * row_length + x] : T(0.f);
      if (++along == run) along = 0, ++row;
    }
    reinterpret_cast<Group<T>*>(unfolded)[i] = window;
  });
}

// The reverse: sums every window's gradient back onto the input.
template <typename T>
void Fold(const BlockShape& shape, const T* unfolded, int columns, T* input) {
  ForEachThread(shape.input.count(), [=] __device__(unsigned i) {
    const ImageShape &in = shape.input, &out = shape.convolved;
    const int pixel = i / in.channels, line = pixel / in.width, sample = line / in.height;
    float sum = 0;
    for (int tap = 0; tap < shape.kernel * shape.kernel; ++tap) {
      const int y = line % in.height + shape.pad - tap / shape.kernel;
      const int x = pixel % in.width + shape.pad - tap % shape.kernel;
      if (y < 0 || x < 0 || y % shape.stride || x % shape.stride) continue;
      if (y / shape.stride >= out.height || x / shape.stride >= out.width) continue;
      const size_t window = (sample * out.height + y / shape.stride) * out.width + x / shape.stride;
      sum += float(unfolded[window * columns + tap * in.channels + i % in.channels]);
    }
    input[i] = sum;
  });
}

}  // namespace caffe
