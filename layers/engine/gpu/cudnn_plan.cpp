#include "engine/gpu/cudnn_plan.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "caffe/util/benchmark.hpp"

namespace caffe {
namespace {

constexpr int64_t kWorkspaceLimit = int64_t(1) << 30;

struct Context {
  cudnnHandle_t handle = nullptr;
  cudaStream_t side_stream;
  cudaEvent_t handover;
  Buffer workspace{Caffe::GPU}, side_workspace{Caffe::GPU};
  std::map<std::string, std::unique_ptr<CudnnPlan>> plans;
};

// Never freed: cuDNN may be unloaded before static destructors run.
Context& CurrentContext() {
  static thread_local auto* const contexts = new std::map<int, Context>();
  int device;
  CUDA_CHECK(cudaGetDevice(&device));
  Context& context = (*contexts)[device];
  if (!context.handle) {
    CUDA_CHECK(cudaStreamCreateWithFlags(&context.side_stream, cudaStreamNonBlocking));
    CUDA_CHECK(cudaEventCreateWithFlags(&context.handover, cudaEventDisableTiming));
    CUDNN_CHECK(cudnnCreate(&context.handle));
  }
  return context;
}

// cuDNN's suggestions, best guess first.
std::vector<CudnnDescriptor> Suggestions(const CudnnDescriptor& graph,
                                         cudnnBackendHeurMode_t mode) {
  CudnnDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  int64_t count = 0;
  const auto fetch = [&](int64_t wanted, void* out) {
    return cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, wanted, &count,
                                    out) == CUDNN_STATUS_SUCCESS;
  };
  if (!heuristics.TryFinalize() || !fetch(0, nullptr) || count == 0) return {};
  std::vector<CudnnDescriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (raw.size() < count) {
    raw.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  }
  if (!fetch(count, raw.data())) return {};
  configurations.erase(configurations.begin() + count, configurations.end());
  return configurations;
}

bool IsTrustworthy(const CudnnDescriptor& configuration) {
  const CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  int64_t count;
  CUDNN_CHECK(cudnnBackendGetAttribute(configuration.get(), CUDNN_ATTR_ENGINECFG_ENGINE,
                                       CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &raw));
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  CUDNN_CHECK(cudnnBackendGetAttribute(raw, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                       CUDNN_TYPE_NUMERICAL_NOTE, std::size(notes), &count, notes));
  return std::none_of(notes, notes + count, [](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  });
}

// Empty if there is no cache. The stored number is a place in cuDNN's list of suggestions.
std::filesystem::path ChoiceFile(const CudnnProblem& problem) {
  const char* cache = std::getenv("SPDRF_CACHE");
  if (!cache) return {};
  int device;
  cudaDeviceProp properties;
  CUDA_CHECK(cudaGetDevice(&device));
  CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  return std::filesystem::path(cache) / ("cudnn-" + std::to_string(cudnnGetVersion())) /
         properties.name / problem.Name();
}

}  // namespace

const CudnnPlan* CudnnPlan::Fastest(const CudnnProblem& problem, const CudnnOperands& operands) {
  auto& plans = CurrentContext().plans;
  const std::string name = problem.Name();
  if (!plans.count(name)) plans[name] = Choose(problem, operands);
  return plans[name].get();
}

std::unique_ptr<CudnnPlan> CudnnPlan::Choose(const CudnnProblem& problem,
                                             const CudnnOperands& operands) {
  const CudnnDescriptor graph = problem.Graph(CurrentContext().handle);
  std::vector<CudnnDescriptor> candidates = Suggestions(graph, CUDNN_HEUR_MODE_A);
  const int suggested = candidates.size();
  for (const auto& slow : Suggestions(graph, CUDNN_HEUR_MODE_FALLBACK)) candidates.push_back(slow);

  const std::filesystem::path file = ChoiceFile(problem);
  size_t choice;
  std::unique_ptr<CudnnPlan> best;
  if (std::ifstream(file) >> choice && choice < candidates.size()) best = Build(candidates[choice]);
  if (best) return best;

  // Fused kernels are compiled on the spot, which takes half a second each.
  const int most_timed = problem.pass == CudnnProblem::kForwardBiased ? 4 : 20;
  float best_time = INFINITY;
  for (int i = 0, timed = 0; i < candidates.size() && timed < most_timed; ++i) {
    if (best && i >= suggested) break;
    std::unique_ptr<CudnnPlan> plan = IsTrustworthy(candidates[i]) ? Build(candidates[i]) : nullptr;
    if (!plan) continue;
    ++timed;
    const float time = plan->Milliseconds(operands);
    if (time < best_time) std::tie(best, best_time, choice) = std::tuple(std::move(plan), time, i);
  }
  if (!best) return nullptr;
  LOG(INFO) << "cuDNN " << problem.Name() << ": candidate " << choice << ", " << best_time << " ms";
  std::error_code ignored;  // An unwritable cache only means timing again next time.
  std::filesystem::create_directories(file.parent_path(), ignored);
  std::ofstream(file) << choice << "\n";
  return best;
}

std::unique_ptr<CudnnPlan> CudnnPlan::Build(const CudnnDescriptor& configuration) {
  std::unique_ptr<CudnnPlan> plan(new CudnnPlan());
  plan->plan_.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, CurrentContext().handle)
      .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
  if (!plan->plan_.TryFinalize()) return nullptr;
  int64_t count;
  CUDNN_CHECK(cudnnBackendGetAttribute(plan->plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                       CUDNN_TYPE_INT64, 1, &count, &plan->workspace_bytes_));
  return plan->workspace_bytes_ <= kWorkspaceLimit ? std::move(plan) : nullptr;
}

float CudnnPlan::Milliseconds(const CudnnOperands& operands) const {
  constexpr int kRuns = 5;
  Run(operands);
  CUDA_CHECK(cudaDeviceSynchronize());  // The side stream may be busy.
  Run(operands);
  Timer timer;
  timer.Start();
  for (int run = 0; run < kRuns; ++run) Run(operands);
  return timer.MilliSeconds() / kRuns;
}

void CudnnPlan::Run(const CudnnOperands& operands) const {
  Launch(operands, nullptr, &CurrentContext().workspace);
}

void CudnnPlan::RunBeside(const CudnnOperands& operands,
                          const std::function<void()>& meanwhile) const {
  Context& context = CurrentContext();
  const auto hand_over = [&](cudaStream_t from, cudaStream_t to) {
    CUDA_CHECK(cudaEventRecord(context.handover, from));
    CUDA_CHECK(cudaStreamWaitEvent(to, context.handover));
  };
  context.side_workspace.Reserve<char>(workspace_bytes_);  // Clears new memory on Caffe's stream.
  hand_over(nullptr, context.side_stream);
  Launch(operands, context.side_stream, &context.side_workspace);
  meanwhile();
  hand_over(context.side_stream, nullptr);
}

void CudnnPlan::Launch(const CudnnOperands& operands, cudaStream_t stream,
                       Buffer* workspace) const {
  std::vector<int64_t> ids{CudnnProblem::kInput, CudnnProblem::kWeights, CudnnProblem::kOutput};
  std::vector<const void*> pointers{operands.input, operands.weights, operands.output};
  if (operands.bias) {
    ids.push_back(CudnnProblem::kBias);
    pointers.push_back(operands.bias);
  }
  CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
      .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
           workspace->Reserve<char>(workspace_bytes_))
      .Finalize();
  const cudnnHandle_t handle = CurrentContext().handle;
  CUDNN_CHECK(cudnnSetStream(handle, stream));
  CUDNN_CHECK(cudnnBackendExecute(handle, plan_.get(), pack.get()));
}

}  // namespace caffe
