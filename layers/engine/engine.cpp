#include "engine/engine.hpp"

#include <boost/make_shared.hpp>
#include <utility>

#include "engine/chip.hpp"
#include "engine/fast_inner_product_layer.hpp"
#include "engine/steps/plan.hpp"

namespace caffe {
namespace {

thread_local bool lean_nets = false;

class FastEngine : public Engine<float> {
 public:
  FastEngine(std::shared_ptr<Kernels> kernels, NetParameter::Precision precision)
      : kernels_(std::move(kernels)), plan_(kernels_, precision, lean_nets, pass()) {}

  shared_ptr<Layer<float>> CreateLayer(const NetParameter& net, int index) override {
    const LayerParameter& layer = net.layer(index);
    if (const auto planned = plan_.CreateLayer(layer, index)) return planned;
    if (layer.type() != "InnerProduct") return Engine::CreateLayer(net, index);
    return boost::make_shared<FastInnerProductLayer>(layer, kernels_);
  }

  void NetIsBuilt(const Net<float>& net) override { plan_.FindSteps(net); }

  bool ClearGradients(const Net<float>& net) override {
    for (Blob<float>* parameter : net.learnable_params()) Publish(zeros_, parameter->diff().get());
    return true;
  }

  bool Update(SGDSolver<float>* solver, float rate) override {
    const SolverParameter& param = solver->param();
    const Caffe::Brew device = kernels_->mode();
    if (Caffe::mode() != device || string(solver->type()) != "SGD" ||
        param.regularization_type() != "L2") {
      return false;
    }
    const Net<float>& net = *solver->net();
    std::vector<ParameterUpdate> updates;
    std::vector<int> trained;
    for (int i = 0; i < net.learnable_params().size(); ++i) {
      if (net.params_lr()[i] == 0) continue;
      trained.push_back(i);
      const Blob<float>& blob = *net.learnable_params()[i];
      SyncedMemory *weights = blob.data().get(), *history = solver->history()[i]->data().get();
      const Descent descent{rate * net.params_lr()[i], param.momentum(),
                            param.weight_decay() * net.params_weight_decay()[i],
                            1.f / param.iter_size()};
      if (const auto factored = ShadowAs<FactoredGradient>(blob.diff().get())) {
        factored->Update(descent, weights, history);
      } else {
        updates.push_back({descent, blob.count(), ReadOn(device, blob.diff().get()),
                           WriteOn(device, weights), WriteOn(device, history)});
      }
    }
    kernels_->Update(updates);
    for (int i : trained) {
      Publish(boost::make_shared<CopyOf>(solver->history()[i]->data()),
              net.learnable_params()[i]->diff().get());
    }
    return true;
  }

 private:
  const std::shared_ptr<Kernels> kernels_;
  const shared_ptr<Zeros> zeros_ = boost::make_shared<Zeros>();
  Plan plan_;
};

void RequireSupportedDevice(const NetParameter& net) {
#ifndef CPU_ONLY
  if (Caffe::mode() != Caffe::GPU) return;
  int device;
  cudaDeviceProp properties;
  CUDA_CHECK(cudaGetDevice(&device));
  CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  Chip{properties.name, properties.major, properties.minor}.RequireSupport(net.precision());
#endif
}

}  // namespace

bool SetLeanNets(bool lean) { return std::exchange(lean_nets, lean); }

std::string& TuningFolder() {
  static const char* const given = std::getenv("SPDRF_CACHE");
  static std::string folder = given ? given : "";
  return folder;
}

bool& TunesKernels() {
  static bool tunes = true;
  return tunes;
}

template <>
shared_ptr<Engine<float>> MakeEngine(const NetParameter& net) {
  RequireSupportedDevice(net);
  // debug_info reads every blob, so nothing could be fused.
  if (net.engine() == NetParameter::CAFFE || net.debug_info()) {
    LOG_IF(FATAL, net.precision() != NetParameter::FP32) << "bf16 and int8 need the fast engine";
    return boost::make_shared<Engine<float>>();
  }
#ifndef CPU_ONLY
  if (Caffe::mode() == Caffe::GPU) {
    return boost::make_shared<FastEngine>(MakeGpuKernels(net.precision()), net.precision());
  }
#endif
  return boost::make_shared<FastEngine>(MakeCpuKernels(net.precision()), net.precision());
}

template <>
shared_ptr<Engine<double>> MakeEngine(const NetParameter& net) {
  RequireSupportedDevice(net);
  return boost::make_shared<Engine<double>>();
}

}  // namespace caffe
