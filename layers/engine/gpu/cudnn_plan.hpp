// The deterministic kernels that cuDNN offers for a convolution pass.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "engine/gpu/cudnn_graph.hpp"

namespace caffe {

// The GPU to plan for: that of a handle, or one that a device property descriptor describes.
using CudnnTarget = std::variant<cudnnHandle_t, CudnnDescriptor>;

struct CudnnPlan {
  CudnnDescriptor descriptor;
  size_t workspace_bytes;
  bool uses_tensor_cores;
};

// The most that one pass may take. Two run at once, and the net may still be growing.
inline size_t WorkspaceLimit(size_t free_bytes) { return free_bytes / 3; }

class CudnnCandidates {
 public:
  CudnnCandidates(const CudnnProblem& problem, CudnnTarget target);

  // The first `suggested` are cuDNN's best guesses, in order; the others are its slow fallbacks.
  int size() const { return configurations_.size(); }
  int suggested() const { return suggested_; }
  // Empty if the candidate is not deterministic, rounds more than it must, or does not fit.
  std::optional<CudnnPlan> Build(int candidate, size_t workspace_limit) const;

 private:
  void AddSuggestions(cudnnBackendHeurMode_t mode);

  const CudnnTarget target_;
  const CudnnDescriptor graph_;
  std::vector<CudnnDescriptor> configurations_;
  int suggested_;
};

}  // namespace caffe
