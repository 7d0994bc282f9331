#include "pycaffe/bindings.hpp"

#include <omp.h>

#include <boost/make_shared.hpp>
#include <boost/python.hpp>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "caffe/caffe.hpp"
#include "caffe/layers/python_layer.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/util/rng.hpp"
#include "caffe/util/upgrade_proto.hpp"
#include "engine/cpu/threads.hpp"
#include "engine/engine.hpp"
#include "engine/shadows.hpp"
#include "pycaffe/model_files.hpp"
#include "support/resumable.hpp"

namespace caffe {
namespace {

// Sends Caffe's log to a file that can change between runs, and nothing to the terminal.
class FileLog : public google::LogSink {
 public:
  static void Open(const string& path) {
    const std::lock_guard<std::mutex> lock(Get().mutex_);
    Get().file_ = std::ofstream(path, std::ios::app);
    Get().label_.clear();
  }
  static void Label(const string& label) {
    const std::lock_guard<std::mutex> lock(Get().mutex_);
    Get().label_ = "[" + label + "] ";
  }

  void send(google::LogSeverity severity, const char*, const char* file, int line,
            const google::LogMessageTime& time, const char* message, size_t length) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::istringstream lines(ToString(severity, file, line, time, message, length));
    for (string text; std::getline(lines, text);) file_ << label_ << text << '\n';
    file_.flush();
  }

 private:
  static FileLog& Get() {
    static FileLog* const log = new FileLog();
    return *log;
  }

  FileLog() {
    if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("caffe");
    for (int severity = 0; severity < google::NUM_SEVERITIES; ++severity) {
      google::SetLogDestination(google::LogSeverity(severity), "");
    }
    FLAGS_stderrthreshold = google::NUM_SEVERITIES;
    google::AddLogSink(this);
  }

  std::mutex mutex_;
  std::ofstream file_;
  string label_;
};

// Every blob that a solver's next steps depend on. They live as long as the solver.
bp::list StateOf(Solver<float>& solver) {
  bp::list blobs;
  const Net<float>& net = *solver.net();
  for (const auto& blob : net.params()) blobs.append(blob);
  for (const auto& blob : dynamic_cast<SGDSolver<float>&>(solver).history()) blobs.append(blob);
  for (const auto& layer : net.layers()) {
    if (auto* resumable = dynamic_cast<Resumable<float>*>(layer.get())) {
      for (Blob<float>* blob : resumable->pending()) blobs.append(bp::ptr(blob));
    }
  }
  return blobs;
}

// Of the CPU's generator, which Dropout draws from.
string RandomState() {
  std::ostringstream text;
  text << *caffe_rng();
  return text.str();
}

// Puts a new solver, its schedule and its layers where they are after `steps`.
void ResumeAt(Solver<float>& solver, int steps, const string& random_state) {
  std::istringstream(random_state) >> *caffe_rng();
  struct Counters : Solver<float> {
    using Solver::current_step_;
    using Solver::iter_;
  };
  const SolverParameter& param = solver.param();
  solver.*& Counters::iter_ = steps;
  solver.*& Counters::current_step_ = std::count_if(
      param.stepvalue().begin(), param.stepvalue().end(), [&](int at) { return at < steps; });
  for (const auto& layer : solver.net()->layers()) {
    if (auto* resumable = dynamic_cast<Resumable<float>*>(layer.get())) {
      resumable->Resume(steps * param.iter_size());
    }
  }
}

// Nets cross to and from Python serialised, since each side has its own protobuf.
NetParameter FromBytes(const string& bytes) {
  NetParameter net;
  CHECK(net.ParseFromString(bytes));
  return net;
}

bp::object ToBytes(const NetParameter& net) {
  const string bytes = net.SerializeAsString();
  return bp::object(bp::handle<>(PyBytes_FromStringAndSize(bytes.data(), bytes.size())));
}

bp::object UpgradeNet(const string& bytes) {
  NetParameter net = FromBytes(bytes);
  UpgradeNetAsNeeded("the net", &net);
  return ToBytes(net);
}

bp::object FilterNet(const string& bytes) {
  NetParameter filtered;
  Net<float>::FilterNet(FromBytes(bytes), &filtered);
  return ToBytes(filtered);
}

// -1 in a build without CUDA.
int GpuCount() {
#ifdef CPU_ONLY
  return -1;
#else
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
#endif
}

void Synchronize() {
#ifndef CPU_ONLY
  if (Caffe::mode() == Caffe::GPU) CUDA_CHECK(cudaDeviceSynchronize());
#endif
}

// Lets Python's other threads run meanwhile. Dask kills a worker whose heartbeat stops.
class WithoutGil {
 public:
  ~WithoutGil() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

bool HasPythonLayers(const Net<float>& net) {
  return std::any_of(net.layers().begin(), net.layers().end(),
                     [](const auto& layer) { return layer->layer_param().type() == "Python"; });
}

// Runs `batches` forward passes, and returns the named blobs, all of one size, as a Blob of
// names x batches x size. Reading them from Python instead would stall the GPU after each batch.
shared_ptr<Blob<float>> CollectOutputs(Net<float>& net, const bp::list& names, int batches) {
  std::vector<shared_ptr<Blob<float>>> outputs;
  for (int i = 0; i < bp::len(names); ++i) {
    outputs.push_back(net.blob_by_name(bp::extract<string>(names[i])));
    CHECK(outputs.back() && outputs.back()->count() == outputs[0]->count());
  }
  const int size = outputs.at(0)->count();
  const auto all = boost::make_shared<Blob<float>>(vector<int>{int(outputs.size()), batches, size});
  using Clock = std::chrono::steady_clock;
  for (int batch = 0; batch < batches;) {
    if (PyErr_CheckSignals()) bp::throw_error_already_set();
    // Taking the lock back can take milliseconds, so it is given up for many small batches at once.
    const Clock::time_point next_check = Clock::now() + std::chrono::milliseconds(100);
    std::optional<WithoutGil> unlocked(std::in_place);
    if (HasPythonLayers(net)) unlocked.reset();  // Then others have a turn only between batches.
    do {
      net.Forward();
      for (int i = 0; i < outputs.size(); ++i) {
        caffe_copy(
            size, ReadOn(Caffe::mode(), outputs[i]->data().get()),
            WriteOn(Caffe::mode(), all->data().get()) + (size_t(i) * batches + batch) * size);
      }
    } while (++batch < batches && Clock::now() < next_check);
  }
  return all;
}

// Blob.data and Blob.diff. The array keeps its memory alive, and tells the engine that it exists.
template <bool kDiff>
bp::object ArrayOf(Blob<float>& blob) {
  LOG_IF(FATAL, blob.count() == 0) << "the blob is empty";
  const shared_ptr<SyncedMemory> memory = kDiff ? blob.diff() : blob.data();
  bp::list shape;
  for (int size : blob.shape()) shape.append(size);
  bp::dict interface;
  interface["version"] = 3;
  interface["typestr"] = "<f4";
  interface["shape"] = bp::tuple(shape);
  interface["data"] =
      bp::make_tuple(reinterpret_cast<uintptr_t>(memory->mutable_cpu_data()), false);
  const bp::object view(boost::make_shared<HostView>(memory));
  bp::setattr(view, "__array_interface__", interface);
  return bp::import("numpy").attr("asarray")(view);
}

// Registered here, so that libcaffe itself depends on no Python.
shared_ptr<Layer<float>> CreatePythonLayer(const LayerParameter& param) {
  const PythonParameter& python = param.python_param();
  const bp::object layer = bp::import(python.module().c_str()).attr(python.layer().c_str())(param);
  return bp::extract<shared_ptr<PythonLayer<float>>>(layer)();
}

}  // namespace

void AddSpdrfBindings() {
  bp::def("log_to_file", &FileLog::Open);
  bp::def(
      "set_least_log_level", +[](int level) { return std::exchange(FLAGS_minloglevel, level); });
  bp::def("label_log", &FileLog::Label);
  bp::def("read_caffemodel", &ReadCaffemodel);
  bp::def("load_caffemodel", &LoadCaffemodel);
  bp::def("save_layers", &SaveLayers);
  bp::def("state_of", &StateOf);
  bp::def("random_state", &RandomState);
  bp::def("resume_at", &ResumeAt);
  bp::def("upgrade_net", &UpgradeNet);
  bp::def("filter_net", &FilterNet);
  bp::def("collect_outputs", &CollectOutputs);
  bp::def("gpu_count", &GpuCount);
  bp::def("set_lean_nets", &SetLeanNets);
  bp::def("cpu_has_bf16", &CpuHasBf16);
  bp::def("set_tuning_folder", +[](const string& path) { TuningFolder() = path; });
  bp::def("set_tunes_kernels", +[](bool tunes) { TunesKernels() = tunes; });
  bp::def("set_shards", &SetShards);
  bp::def("thread_count", +[] { return omp_get_max_threads(); });
  bp::def("set_thread_count", +[](int count) { omp_set_num_threads(count); });
  bp::def("on_gpu", +[] { return Caffe::mode() == Caffe::GPU; });
  bp::def("synchronize", &Synchronize);
  bp::class_<HostView, shared_ptr<HostView>, boost::noncopyable>("HostView", bp::no_init);
  const bp::object property = bp::import("builtins").attr("property");
  bp::setattr(bp::scope().attr("Blob"), "data", property(bp::make_function(&ArrayOf<false>)));
  bp::setattr(bp::scope().attr("Blob"), "diff", property(bp::make_function(&ArrayOf<true>)));
  LayerRegistry<float>::AddCreator("Python", &CreatePythonLayer);
}

}  // namespace caffe
