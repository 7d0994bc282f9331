// What a device must supply to the fast engine. The engine's layers are the same on every device.
//
// `float*` arguments are Caffe's own blobs, in the device's memory. `void*` arguments are
// channels-last (N x H x W x C) activations, in the type that the kernels choose.
#pragma once

#include <memory>
#include <vector>

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"
#include "engine/descent.hpp"

namespace caffe {

struct ImageShape {
  int samples, channels, height, width;
  HOST_DEVICE size_t pixels() const { return size_t(samples) * height * width; }
  HOST_DEVICE size_t count() const { return pixels() * channels; }
  bool operator==(const ImageShape& other) const {
    return samples == other.samples && channels == other.channels && height == other.height &&
           width == other.width;
  }
};

// A square convolution, then optionally ReLU, then optionally 2 x 2 max pooling.
struct BlockShape {
  ImageShape input, convolved;
  int kernel, pad, stride;
  bool relu, pool;
  HOST_DEVICE ImageShape output() const {
    if (!pool) return convolved;
    return {convolved.samples, convolved.channels, (convolved.height + 1) / 2,
            (convolved.width + 1) / 2};
  }
};

// Where a parameter's gradient goes. Null values: it is not wanted.
struct GradientTarget {
  float* values = nullptr;
  bool add = false;
  HOST_DEVICE void Put(size_t i, float gradient) const {
    values[i] = add ? values[i] + gradient : gradient;
  }
};

struct ParameterUpdate {
  Descent descent;
  int count;
  const float* gradient;
  float *weight, *history;
};

class Convolver {
 public:
  virtual ~Convolver() = default;
  // Called before Forward whenever the weights have changed.
  virtual void Pack(const float* weights) = 0;
  virtual void Forward(const void* input, const float* bias /* or null */, void* output) = 0;
  // Whether Backward's input_diff may be its input. If so, no Convolver of these kernels may need
  // its output in Backward.
  virtual bool CanOverwriteInput() const { return false; }
  // With ReLU and no pooling, it may spoil output_diff.
  virtual void Backward(const void* input, const float* weights, const void* output,
                        void* output_diff, void* input_diff /* or null */,
                        GradientTarget weight_gradient, GradientTarget bias_gradient) = 0;
};

struct ProductShape {
  int samples, inputs, outputs;
};

// An inner product. Its weight gradient, output_diff^T input, is as large as the weights but is
// only needed by the update, so it is kept as its two small factors.
class Multiplier {
 public:
  virtual ~Multiplier() = default;
  // Called before Forward whenever the weights have changed, except by Update.
  virtual void Pack(const float* weights) = 0;
  virtual void Forward(const float* input, const float* weights, const float* bias /* or null */,
                       float* output) = 0;
  virtual void Backward(const float* input, const float* weights, const float* output_diff,
                        float* input_diff /* or null */, GradientTarget bias_gradient) = 0;
  // These two use the factors that the last Backward kept.
  virtual void WriteGradient(GradientTarget weight_gradient) = 0;
  virtual void Update(const Descent& descent, float* weights, float* history) = 0;
};

class Kernels {
 public:
  virtual ~Kernels() = default;
  virtual Caffe::Brew mode() const = 0;
  virtual size_t value_bytes() const = 0;
  virtual void ToChannelsLast(const ImageShape& shape, const float* plain, void* out) const = 0;
  virtual void ToPlain(const ImageShape& shape, const void* values, float* plain) const = 0;
  // These two return null for a shape that they do not cover.
  virtual std::unique_ptr<Convolver> MakeConvolver(const BlockShape& shape) const = 0;
  virtual std::unique_ptr<Multiplier> MakeMultiplier(const ProductShape& shape) const = 0;
  virtual void Update(const std::vector<ParameterUpdate>& updates) const = 0;
};

std::shared_ptr<Kernels> MakeCpuKernels();
std::shared_ptr<Kernels> MakeGpuKernels(NetParameter::Precision precision);

}  // namespace caffe
