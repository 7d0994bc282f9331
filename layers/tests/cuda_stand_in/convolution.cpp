// The three passes of a channels-last convolution, as products with the unfolded input.
#include <cblas.h>

#include <algorithm>

#include "descriptor.hpp"
#include "device.hpp"
#include "rounding.hpp"

namespace stand_in {
namespace {

enum Role { kInput, kWeights, kOutput };

// Each pass has the same operands under its own names, and writes one of them.
struct Pass {
  Role written;
  Descriptor::Name tensors[3], settings;
};
#define NAME(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
constexpr Pass kPasses[] = {
    {kOutput, {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y)}, NAME(FORWARD_CONV_DESC)},
    {kInput, {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY)}, NAME(BWD_DATA_CONV_DESC)},
    {kWeights,
     {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY)},
     NAME(BWD_FILTER_CONV_DESC)}};
#undef NAME

struct Tensor {
  int64_t samples, channels, height, width, alignment;
  bool bf16;
  void* memory;

  Tensor(const Descriptor& tensor, const Descriptor& pack) {
    const std::vector<int64_t>& shape = tensor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS);
    samples = shape.at(0), channels = shape.at(1), height = shape.at(2), width = shape.at(3);
    const std::vector<int64_t> channels_last{sample_size(), 1, width * channels, channels};
    STAND_IN_REQUIRE(tensor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES) == channels_last);
    alignment = tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
    bf16 = tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
    const std::vector<int64_t>& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto place =
        std::find(ids.begin(), ids.end(), tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    memory = reinterpret_cast<void*>(
        pack.number(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, place - ids.begin()));
  }

  int64_t sample_size() const { return height * width * channels; }
  size_t count() const { return samples * sample_size(); }

  void Write(const std::vector<float>& values) const {
    if (bf16) {
      std::transform(values.begin(), values.end(),
                     OnDevice(static_cast<uint16_t*>(memory), count(), alignment), ToBf16);
    } else {
      std::copy(values.begin(), values.end(),
                OnDevice(static_cast<float*>(memory), count(), alignment));
    }
  }
};

std::vector<float> Convolve(const Tensor (&tensors)[3], Role written, int pad, int stride) {
  const auto& [input, weights, output] = tensors;
  const int side = weights.height, pixels = output.height * output.width;
  const int window = weights.sample_size(), filters = weights.samples;
  STAND_IN_REQUIRE(weights.width == side && weights.channels == input.channels);
  STAND_IN_REQUIRE(output.samples == input.samples && output.channels == filters);
  STAND_IN_REQUIRE(output.height == (input.height + 2 * pad - side) / stride + 1);
  STAND_IN_REQUIRE(output.width == (input.width + 2 * pad - side) / stride + 1);
  std::vector<float> values[3], unfolded(size_t(pixels) * window);
  for (const Role role : {kInput, kWeights, kOutput}) {
    const Tensor& own = tensors[role];
    STAND_IN_REQUIRE(role == written || own.memory != tensors[written].memory);
    values[role] = role == written ? std::vector<float>(own.count())
                                   : Operand(own.memory, own.count(), own.bf16, own.alignment);
  }
  float *w = values[kWeights].data(), *columns = unfolded.data();
  for (int sample = 0; sample < input.samples; ++sample) {
    float* x = &values[kInput][sample * input.sample_size()];
    float* y = &values[kOutput][sample * output.sample_size()];
    if (written == kInput) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, pixels, window, filters, 1, y, filters,
                  w, window, 0, columns, window);
    }
    for (int pixel = 0; pixel < pixels; ++pixel) {
      for (int tap = 0; tap < side * side; ++tap) {
        const int row = pixel / output.width * stride - pad + tap / side;
        const int column = pixel % output.width * stride - pad + tap % side;
        if (row < 0 || row >= input.height || column < 0 || column >= input.width) continue;
        float* in_image = x + (row * input.width + column) * input.channels;
        float* in_window = columns + size_t(pixel) * window + tap * input.channels;
        if (written == kInput) {
          for (int c = 0; c < input.channels; ++c) in_image[c] += in_window[c];
        } else {
          std::copy_n(in_image, input.channels, in_window);
        }
      }
    }
    if (written == kWeights) {
      cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, filters, window, pixels, 1, y, filters,
                  columns, window, 1, w, window);
    } else if (written == kOutput) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, pixels, filters, window, 1, columns,
                  window, w, window, 0, y, filters);
    }
  }
  return std::move(values[written]);
}

void ApplyPointwise(const Descriptor& operation, const Descriptor& pack,
                    std::vector<float>* values) {
  const int64_t mode = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                           .number(CUDNN_ATTR_POINTWISE_MODE);
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    for (float& value : *values) value = value < 0 ? 0 : value;
    return;
  }
  const Tensor bias(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC), pack);
  STAND_IN_REQUIRE(mode == CUDNN_POINTWISE_ADD && !bias.bf16);
  const float* added = OnDevice(static_cast<float*>(bias.memory), bias.channels, bias.alignment);
  for (size_t first = 0; first < values->size(); first += bias.channels) {
    for (int c = 0; c < bias.channels; ++c) (*values)[first + c] += added[c];
  }
}

}  // namespace

void RunGraph(const Descriptor& graph, const Descriptor& pack) {
  const auto& operations = graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const Descriptor& first = *operations.at(0);
  const Pass* pass = std::find_if(std::begin(kPasses), std::end(kPasses), [&](const Pass& each) {
    return first.parts.count(each.settings);
  });
  STAND_IN_REQUIRE(pass != std::end(kPasses));
  const Descriptor& output = operations.size() > 1
                                 ? operations.back()->part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)
                                 : first.part(pass->tensors[kOutput]);
  const Tensor tensors[] = {{first.part(pass->tensors[kInput]), pack},
                            {first.part(pass->tensors[kWeights]), pack},
                            {output, pack}};
  const Descriptor& settings = first.part(pass->settings);
  std::vector<float> result =
      Convolve(tensors, pass->written, settings.number(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
               settings.number(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES));
  for (size_t i = 1; i < operations.size(); ++i) ApplyPointwise(*operations[i], pack, &result);
  tensors[pass->written].Write(result);
}

}  // namespace stand_in
