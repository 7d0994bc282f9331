// A convolution pass on the fastest deterministic kernel that cuDNN offers for it.
#pragma once

#include <functional>
#include <memory>

#include "engine/buffer.hpp"
#include "engine/gpu/cudnn_graph.hpp"

namespace caffe {

// All channels-last and of the problem's type, but for the bias, which is float.
struct CudnnOperands {
  const void *input, *weights, *output, *bias = nullptr;
};

class CudnnPlan {
 public:
  // Times cuDNN's candidates on the operands, once for each problem and GPU. The choice is kept
  // under $SPDRF_CACHE, so that later runs start sooner and repeat their sums exactly.
  // Null if cuDNN has no kernel for the problem.
  static const CudnnPlan* Fastest(const CudnnProblem& problem, const CudnnOperands& operands);
  void Run(const CudnnOperands& operands) const;
  // Runs on a second stream, beside whatever `meanwhile` launches, so that each fills the
  // processors that the other leaves idle. Later work waits for both.
  void RunBeside(const CudnnOperands& operands, const std::function<void()>& meanwhile) const;

 private:
  CudnnPlan() : plan_(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {}
  static std::unique_ptr<CudnnPlan> Build(const CudnnDescriptor& configuration);
  static std::unique_ptr<CudnnPlan> Choose(const CudnnProblem&, const CudnnOperands&);
  void Launch(const CudnnOperands& operands, cudaStream_t stream, Buffer* workspace) const;
  float Milliseconds(const CudnnOperands& operands) const;

  CudnnDescriptor plan_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace caffe
