#include "engine/gpu/cudnn_graph.hpp"

#include <sstream>

namespace caffe {
namespace {

using Dimensions = std::vector<int64_t>;

CudnnDescriptor Tensor(int64_t id, const ImageShape& shape, cudnnDataType_t type) {
  const int64_t c = shape.channels, h = shape.height, w = shape.width;
  return CudnnDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, Dimensions{shape.samples, c, h, w})
      .Set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, Dimensions{h * w * c, 1, w * c, c})
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t(32))
      .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= CudnnProblem::kFirstVirtual)
      .Finalize();
}

// The three passes take the same six attributes under different names.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha, beta, convolution, input, weights, output;
};

ConvolutionNames NamesOf(CudnnProblem::Pass pass) {
#define NAMES(operation, pass, input, weights, output)            \
  {                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA,           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##input,        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##weights,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##output        \
  }
  if (pass == CudnnProblem::kInputGradient) return NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY);
  if (pass == CudnnProblem::kWeightGradient) return NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);
  return NAMES(FORWARD, FORWARD, X, W, Y);
#undef NAMES
}

CudnnDescriptor Convolution(const CudnnProblem& problem, const CudnnDescriptor& output) {
  const BlockShape& shape = problem.shape;
  const CudnnDescriptor settings =
      CudnnDescriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t(2))
          .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, Dimensions(2, shape.pad))
          .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, Dimensions(2, shape.pad))
          .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, Dimensions(2, 1))
          .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, Dimensions(2, shape.stride))
          .Finalize();
  const ImageShape filters{shape.convolved.channels, shape.input.channels, shape.kernel,
                           shape.kernel};
  const ConvolutionNames names = NamesOf(problem.pass);
  return CudnnDescriptor(names.operation)
      .Set(names.input, {Tensor(CudnnProblem::kInput, shape.input, problem.type)})
      .Set(names.weights, {Tensor(CudnnProblem::kWeights, filters, problem.type)})
      .Set(names.output, {output})
      .Set(names.convolution, {settings})
      .Set(names.alpha, CUDNN_TYPE_FLOAT, 1.f)
      .Set(names.beta, CUDNN_TYPE_FLOAT, 0.f)
      .Finalize();
}

CudnnDescriptor Pointwise(cudnnPointwiseMode_t mode, const CudnnDescriptor& input,
                          const CudnnDescriptor& output) {
  const CudnnDescriptor settings =
      CudnnDescriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
          .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Finalize();
  return CudnnDescriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {settings})
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {input})
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {output});
}

}  // namespace

CudnnDescriptor::CudnnDescriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor;
  CUDNN_CHECK(cudnnBackendCreateDescriptor(type, &descriptor));
  descriptor_.reset(descriptor, cudnnBackendDestroyDescriptor);
}

CudnnDescriptor& CudnnDescriptor::Set(cudnnBackendAttributeName_t name,
                                      const std::vector<CudnnDescriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> raw;
  for (const CudnnDescriptor& part : parts) raw.push_back(part.get());
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
}

CudnnDescriptor& CudnnDescriptor::Finalize() {
  CUDNN_CHECK(cudnnBackendFinalize(get()));
  return *this;
}

BlockShape AsCudnnSees(BlockShape shape) {
  if (shape.input.channels % kGroup == 0) return shape;
  const int window = shape.input.channels * shape.kernel * shape.kernel;
  shape.input = shape.convolved;
  shape.input.channels = (window + kGroup - 1) / kGroup * kGroup;
  shape.kernel = shape.stride = 1;
  shape.pad = 0;
  return shape;
}

std::string CudnnProblem::Name() const {
  static const char* const kPasses[] = {"forward", "biased", "input-gradient", "weight-gradient"};
  const ImageShape& in = shape.input;
  std::ostringstream name;
  name << kPasses[pass] << (pass == kForwardBiased && shape.relu ? "-relu" : "")
       << (type == CUDNN_DATA_FLOAT ? "-tf32-" : "-bf16-") << in.samples << "x" << in.channels
       << "x" << in.height << "x" << in.width << "-to-" << shape.convolved.channels << "-k"
       << shape.kernel << "p" << shape.pad << "s" << shape.stride;
  return name.str();
}

CudnnDescriptor CudnnProblem::Graph(cudnnHandle_t handle) const {
  const CudnnDescriptor output = Tensor(kOutput, shape.convolved, type);
  std::vector<CudnnDescriptor> operations;
  if (pass == kForwardBiased) {
    const CudnnDescriptor sums = Tensor(kFirstVirtual, shape.convolved, CUDNN_DATA_FLOAT);
    const CudnnDescriptor biased =
        shape.relu ? Tensor(kFirstVirtual + 1, shape.convolved, CUDNN_DATA_FLOAT) : output;
    const CudnnDescriptor bias =
        Tensor(kBias, {1, shape.convolved.channels, 1, 1}, CUDNN_DATA_FLOAT);
    operations.push_back(Convolution(*this, sums));
    operations.push_back(Pointwise(CUDNN_POINTWISE_ADD, sums, biased)
                             .Set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {bias})
                             .Finalize());
    if (shape.relu)
      operations.push_back(Pointwise(CUDNN_POINTWISE_RELU_FWD, biased, output).Finalize());
  } else {
    operations.push_back(Convolution(*this, output));
  }
  CudnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  if (handle) graph.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  return graph.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations).Finalize();
}

}  // namespace caffe
