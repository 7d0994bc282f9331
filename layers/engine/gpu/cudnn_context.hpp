// Runs convolution passes on one GPU, each on the fastest kernel that cuDNN offers for it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "engine/buffer.hpp"
#include "engine/gpu/cudnn_plan.hpp"

namespace caffe {

// All channels-last and of the problem's type, but for the bias, which is float.
struct CudnnOperands {
  const void *input, *weights, *output, *bias = nullptr;
};

// The nets on a GPU share its context, whatever their threads. It is freed with the last of them.
//
// The first use of a problem times cuDNN's candidates on its operands. The choice is kept in
// TuningFolder(), so that later runs start sooner and repeat their sums exactly. Unless
// TunesKernels(), a problem without a kept choice takes cuDNN's first suggestion, and none is
// fused.
class CudnnContext {
 public:
  static std::shared_ptr<CudnnContext> OfCurrentDevice();

  // False, with nothing run, if cuDNN has no kernel for the problem.
  bool TryRun(const CudnnProblem& problem, const CudnnOperands& operands);
  void Run(const CudnnProblem& problem, const CudnnOperands& operands);
  // Runs on a second stream, beside whatever `meanwhile` launches, so that each fills the
  // processors that the other leaves idle. Later work waits for both.
  void RunBeside(const CudnnProblem& problem, const CudnnOperands& operands,
                 const std::function<void()>& meanwhile);

 private:
  void Open();
  const CudnnPlan* Find(const CudnnProblem&, const CudnnOperands&, const Buffer& workspace);
  std::optional<CudnnPlan> Choose(const CudnnProblem&, const CudnnOperands&, size_t limit);
  float Milliseconds(const CudnnPlan&, const CudnnOperands&);
  void Launch(const CudnnPlan&, const CudnnOperands&, cudaStream_t stream, Buffer* workspace);

  std::recursive_mutex mutex_;  // A handle serves one thread at a time.
  std::shared_ptr<cudnnContext> handle_;
  std::shared_ptr<CUstream_st> side_stream_;
  std::shared_ptr<CUevent_st> handover_;
  Buffer workspace_{Caffe::GPU}, side_workspace_{Caffe::GPU};
  std::map<std::string, std::optional<CudnnPlan>> plans_;
};

}  // namespace caffe
