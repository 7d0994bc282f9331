#include "engine/gpu/cudnn_context.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "caffe/util/benchmark.hpp"
#include "engine/engine.hpp"
#include "engine/gpu/runtime_compiler.hpp"
#include "engine/gpu/tuning.hpp"

namespace caffe {
namespace {

int CurrentDevice() {
  int device;
  CUDA_CHECK(cudaGetDevice(&device));
  return device;
}

// Empty if there is no cache. The stored number is a place in cuDNN's list of suggestions.
std::filesystem::path ChoiceFile(const CudnnProblem& problem) {
  const std::string& cache = TuningFolder();
  if (cache.empty()) return {};
  cudaDeviceProp properties;
  CUDA_CHECK(cudaGetDeviceProperties(&properties, CurrentDevice()));
  return std::filesystem::path(cache) / ("cudnn-" + std::to_string(cudnnGetVersion())) /
         properties.name / problem.Name();
}

void Refuse(const CudnnProblem& problem) {
  LOG(FATAL) << "cuDNN has no deterministic kernel for " << problem.Name()
             << " that fits the GPU's free memory; try a smaller batch_size, or --engine caffe";
}

}  // namespace

std::shared_ptr<CudnnContext> CudnnContext::OfCurrentDevice() {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<CudnnContext>> contexts;
  const std::lock_guard lock(mutex);
  std::weak_ptr<CudnnContext>& known = contexts[CurrentDevice()];
  std::shared_ptr<CudnnContext> context = known.lock();
  if (!context) known = context = std::make_shared<CudnnContext>();
  return context;
}

// At the first convolution, since a net on cached features has none.
void CudnnContext::Open() {
  LOG_IF(WARNING, !LoadRuntimeCompiler()) << "without NVRTC, cuDNN has fewer fused kernels";
  cudaStream_t stream;
  CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  side_stream_.reset(stream, cudaStreamDestroy);
  cudaEvent_t event;
  CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  handover_.reset(event, cudaEventDestroy);
  cudnnHandle_t handle;
  CUDNN_CHECK(cudnnCreate(&handle));
  handle_.reset(handle, cudnnDestroy);
}

bool CudnnContext::TryRun(const CudnnProblem& problem, const CudnnOperands& operands) {
  const std::lock_guard lock(mutex_);
  const CudnnPlan* plan = Find(problem, operands, workspace_);
  if (plan) Launch(*plan, operands, nullptr, &workspace_);
  return plan;
}

void CudnnContext::Run(const CudnnProblem& problem, const CudnnOperands& operands) {
  if (!TryRun(problem, operands)) Refuse(problem);
}

void CudnnContext::RunBeside(const CudnnProblem& problem, const CudnnOperands& operands,
                             const std::function<void()>& meanwhile) {
  const std::lock_guard lock(mutex_);
  const CudnnPlan* plan = Find(problem, operands, side_workspace_);
  if (!plan) Refuse(problem);
  const auto hand_over = [&](cudaStream_t from, cudaStream_t to) {
    CUDA_CHECK(cudaEventRecord(handover_.get(), from));
    CUDA_CHECK(cudaStreamWaitEvent(to, handover_.get()));
  };
  side_workspace_.Reserve<char>(plan->workspace_bytes);  // Clears new memory on Caffe's stream.
  hand_over(nullptr, side_stream_.get());
  Launch(*plan, operands, side_stream_.get(), &side_workspace_);
  meanwhile();
  hand_over(side_stream_.get(), nullptr);
}

const CudnnPlan* CudnnContext::Find(const CudnnProblem& problem, const CudnnOperands& operands,
                                    const Buffer& workspace) {
  const std::string name = problem.Name() + (TunesKernels() ? "" : ", untuned");
  auto found = plans_.find(name);
  if (found == plans_.end()) {
    if (!handle_) Open();
    size_t free, total;
    CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const size_t limit = std::max(WorkspaceLimit(free + workspace.bytes()), workspace.bytes());
    std::optional<CudnnPlan> plan = Choose(problem, operands, limit);
    // Only the fused pass has a stand-in. Another is asked for again, when memory may be free.
    if (!plan && problem.pass != CudnnProblem::kForwardBiased) return nullptr;
    found = plans_.emplace(name, std::move(plan)).first;
  }
  return found->second ? &*found->second : nullptr;
}

std::optional<CudnnPlan> CudnnContext::Choose(const CudnnProblem& problem,
                                              const CudnnOperands& operands, size_t limit) {
  // Fused kernels are compiled on the spot, which takes half a second each.
  const bool fused = problem.pass == CudnnProblem::kForwardBiased;
  if (fused && !TunesKernels()) return {};
  const CudnnCandidates candidates(problem, handle_.get());
  const std::filesystem::path file = ChoiceFile(problem);
  int stored;
  const bool known = std::ifstream(file) >> stored && stored >= 0 && stored < candidates.size();
  if (auto plan = known ? candidates.Build(stored, limit) : std::nullopt) return plan;

  const bool times = TunesKernels() && candidates.suggested() != 1;
  const int most = !times ? 1 : fused ? 4 : 20;
  std::map<int, std::optional<CudnnPlan>> built;
  const std::optional<int> best =
      FastestCandidate(candidates.size(), candidates.suggested(), most, [&](int i) {
        const auto& plan = built[i] = candidates.Build(i, limit);
        return plan ? std::optional(times ? Milliseconds(*plan, operands) : 0) : std::nullopt;
      });
  cudaGetLastError();                   // A skipped candidate may have left one.
  CUDA_CHECK(cudaDeviceSynchronize());  // One that broke the device cannot be skipped.
  if (!best) return {};
  LOG(INFO) << "cuDNN " << problem.Name() << ": candidate " << *best << ", with a workspace of "
            << (built[*best]->workspace_bytes >> 20) << " MiB";
  // A choice made for want of memory must not replace a better one.
  if (!known && TunesKernels()) {
    std::error_code ignored;  // An unwritable cache only means timing again next time.
    std::filesystem::create_directories(file.parent_path(), ignored);
    std::ofstream(file) << *best << "\n";
  }
  return built[*best];
}

float CudnnContext::Milliseconds(const CudnnPlan& plan, const CudnnOperands& operands) {
  constexpr int kRuns = 5;
  Buffer larger(Caffe::GPU);  // So that only the winner's workspace is kept.
  Buffer* workspace = plan.workspace_bytes > workspace_.bytes() ? &larger : &workspace_;
  const auto run = [&] { Launch(plan, operands, nullptr, workspace); };
  run();
  CUDA_CHECK(cudaDeviceSynchronize());  // The side stream may be busy.
  run();
  Timer timer;
  timer.Start();
  for (int i = 0; i < kRuns; ++i) run();
  return timer.MilliSeconds() / kRuns;
}

void CudnnContext::Launch(const CudnnPlan& plan, const CudnnOperands& operands, cudaStream_t stream,
                          Buffer* workspace) {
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
           workspace->Reserve<char>(plan.workspace_bytes))
      .Finalize();
  CUDNN_CHECK(cudnnSetStream(handle_.get(), stream));
  CUDNN_CHECK(cudnnBackendExecute(handle_.get(), plan.descriptor.get(), pack.get()));
}

}  // namespace caffe
