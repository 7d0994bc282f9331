#include "engine/gpu/cudnn_plan.hpp"

#include <set>

namespace caffe {
namespace {

cudnnHandle_t HandleOf(const CudnnTarget& target) {
  const auto* handle = std::get_if<cudnnHandle_t>(&target);
  return handle ? *handle : nullptr;
}

std::set<cudnnBackendNumericalNote_t> NotesOf(const CudnnDescriptor& configuration) {
  const CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  int64_t count;
  CUDNN_CHECK(cudnnBackendGetAttribute(configuration.get(), CUDNN_ATTR_ENGINECFG_ENGINE,
                                       CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &raw));
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  CUDNN_CHECK(cudnnBackendGetAttribute(raw, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                       CUDNN_TYPE_NUMERICAL_NOTE, std::size(notes), &count, notes));
  return {notes, notes + count};
}

}  // namespace

CudnnCandidates::CudnnCandidates(const CudnnProblem& problem, CudnnTarget target)
    : target_(std::move(target)), graph_(problem.Graph(HandleOf(target_))) {
  AddSuggestions(CUDNN_HEUR_MODE_A);
  suggested_ = size();
  AddSuggestions(CUDNN_HEUR_MODE_FALLBACK);
}

void CudnnCandidates::AddSuggestions(cudnnBackendHeurMode_t mode) {
  CudnnDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph_})
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (const auto* described = std::get_if<CudnnDescriptor>(&target_)) {
    heuristics.Set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, {*described});
  }
  int64_t count = 0;
  const auto fetch = [&](int64_t wanted, void* out) {
    return cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, wanted, &count,
                                    out) == CUDNN_STATUS_SUCCESS;
  };
  if (!heuristics.TryFinalize() || !fetch(0, nullptr) || count == 0) return;
  std::vector<CudnnDescriptor> found;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (raw.size() < count) {
    raw.push_back(found.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  }
  if (fetch(count, raw.data())) {
    configurations_.insert(configurations_.end(), found.begin(), found.begin() + count);
  }
}

std::optional<CudnnPlan> CudnnCandidates::Build(int candidate, size_t workspace_limit) const {
  const CudnnDescriptor& configuration = configurations_.at(candidate);
  const auto notes = NotesOf(configuration);
  if (notes.count(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ||
      notes.count(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
      notes.count(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
    return {};
  }
  CudnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (const auto* described = std::get_if<CudnnDescriptor>(&target_)) {
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, {*described});
  } else {
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, HandleOf(target_));
  }
  if (!plan.Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration}).TryFinalize()) return {};
  int64_t count, bytes;
  CUDNN_CHECK(cudnnBackendGetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                       CUDNN_TYPE_INT64, 1, &count, &bytes));
  if (bytes > workspace_limit) return {};
  return CudnnPlan{plan, size_t(bytes), notes.count(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0};
}

}  // namespace caffe
