// Describes a convolution pass to cuDNN, whose backend API is all attributes on descriptors.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/gpu/group.hpp"
#include "engine/kernels.hpp"

#define CUDNN_CHECK(call)                                              \
  do {                                                                 \
    const cudnnStatus_t status = (call);                               \
    LOG_IF(FATAL, status != CUDNN_STATUS_SUCCESS)                      \
        << "cuDNN: " << cudnnGetErrorString(status) << " from " #call; \
  } while (false)

namespace caffe {

class CudnnDescriptor {
 public:
  explicit CudnnDescriptor(cudnnBackendDescriptorType_t type);

  template <typename T>
  CudnnDescriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       const std::vector<T>& values) {
    CUDNN_CHECK(cudnnBackendSetAttribute(get(), name, type, values.size(), values.data()));
    return *this;
  }
  template <typename T>
  CudnnDescriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       const T& value) {
    CUDNN_CHECK(cudnnBackendSetAttribute(get(), name, type, 1, &value));
    return *this;
  }
  // Also keeps the parts alive.
  CudnnDescriptor& Set(cudnnBackendAttributeName_t name, const std::vector<CudnnDescriptor>& parts);
  CudnnDescriptor& Finalize();
  bool TryFinalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  cudnnBackendDescriptor_t get() const {
    return static_cast<cudnnBackendDescriptor_t>(descriptor_.get());
  }

 private:
  std::vector<CudnnDescriptor> parts_;
  std::shared_ptr<void> descriptor_;
};

// Channels that do not come in groups are unfolded first (layout.cuh), which leaves a 1 x 1.
BlockShape AsCudnnSees(BlockShape shape);

struct CudnnProblem {
  enum Pass { kForward, kForwardBiased, kInputGradient, kWeightGradient };
  // The tensors' identifiers. A gradient takes that of the tensor that it belongs to.
  enum Operand : int64_t { kInput = 1, kWeights, kOutput, kBias, kFirstVirtual };

  Pass pass;
  BlockShape shape;  // Its ReLU counts only for kForwardBiased; its pooling never does.
  cudnnDataType_t type;

  std::string Name() const;
  CudnnDescriptor Graph(cudnnHandle_t handle /* or null */) const;
};

}  // namespace caffe
