// What a device must supply to the fast engine. The engine's layers are the same on every device.
//
// `float*` arguments are Caffe's own blobs, in the device's memory. `void*` arguments are
// channels-last (N x H x W x C) activations, in the type that the kernels choose.
#pragma once

#include <memory>
#include <vector>

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"
#include "engine/blend.hpp"
#include "engine/descent.hpp"

namespace caffe {

struct ImageShape {
  int samples, channels, height, width;
  HOST_DEVICE size_t pixels() const { return size_t(samples) * height * width; }
  HOST_DEVICE size_t count() const { return pixels() * channels; }
  size_t gate_count() const { return (pixels() + kStripRows - 1) / kStripRows * channels; }
  bool operator==(const ImageShape& other) const {
    return samples == other.samples && channels == other.channels && height == other.height &&
           width == other.width;
  }
};

// A square convolution, then any of: a residual sum, ReLU, and 2 x 2 max or average pooling.
// A block with a residual runs only forward.
struct BlockShape {
  ImageShape input, convolved;
  int kernel, pad, stride;
  bool relu, pool, average, residual;
  bool trains;  // Whether a backward pass may follow.
  bool is_even() const { return convolved.height % 2 == 0 && convolved.width % 2 == 0; }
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
  // Called before Forward whenever the weights have changed. They must last only if it trains.
  virtual void Pack(const float* weights) = 0;
  // The residual may be the output.
  virtual void Forward(const void* input, const float* bias /* or null */,
                       const void* residual /* or null */, void* output) = 0;
  // Whether Backward needs the output, and whether its input_diff may be its input.
  virtual bool NeedsOutput() const { return false; }
  virtual bool CanOverwriteInput() const { return false; }
  // If it needs the output, it may spoil output_diff.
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

class Blender {
 public:
  virtual ~Blender() = default;
  virtual void Apply(const Blend& blend) const = 0;
  virtual void Sum(const ChannelSums& moments, float* first, float* second) const = 0;
  virtual void Gather(const Pool& pool, const void* input, void* output) const = 0;
  virtual void Scatter(const Pool& pool, const void* output_diff, void* input_diff) const = 0;
};

class Kernels {
 public:
  virtual ~Kernels() = default;
  virtual Caffe::Brew mode() const = 0;
  virtual size_t value_bytes() const = 0;
  virtual void ToChannelsLast(const ImageShape& shape, const float* plain, void* out) const = 0;
  virtual void ToPlain(const ImageShape& shape, const void* values, float* plain) const = 0;
  virtual bool CanPool(const BlockShape& shape) const = 0;
  // These three return null for a shape that they do not cover. Kernels with a blender also add
  // residuals.
  virtual const Blender* blender(int channels) const { return nullptr; }
  virtual std::unique_ptr<Convolver> MakeConvolver(const BlockShape& shape) const = 0;
  virtual std::unique_ptr<Multiplier> MakeMultiplier(const ProductShape& shape) const = 0;
  virtual void Update(const std::vector<ParameterUpdate>& updates) const = 0;
};

bool CpuHasBf16();
// In fp32, where the processor has no bf16.
std::shared_ptr<Kernels> MakeCpuKernels(NetParameter::Precision precision);
std::shared_ptr<Kernels> MakeGpuKernels(NetParameter::Precision precision);

}  // namespace caffe
