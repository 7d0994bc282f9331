// The seam between Caffe and the fast engines. Each Net owns one Engine.
#pragma once

#include <climits>
#include <memory>

#include "caffe/layer_factory.hpp"
#include "caffe/net.hpp"
#include "caffe/sgd_solvers.hpp"

namespace caffe {

// The layers that the running forward or backward pass covers. A layer may do a neighbour's work
// only if the pass reaches that neighbour, so that a partial pass leaves what Caffe's would.
class Pass {
 public:
  bool Covers(int layer) const { return first_ <= layer && layer <= last_; }

  class Scope {
   public:
    Scope(Pass* pass, int first, int last) : pass_(pass) {
      pass->first_ = first;
      pass->last_ = last;
    }
    ~Scope() { *pass_ = Pass(); }

   private:
    Pass* pass_;
  };

 private:
  // `caffe time` calls every layer itself, outside any Scope.
  int first_ = 0;
  int last_ = INT_MAX;
};

// This base class is the reference engine: it leaves everything to Caffe.
template <typename Dtype>
class Engine {
 public:
  virtual ~Engine() = default;

  virtual shared_ptr<Layer<Dtype>> CreateLayer(const NetParameter& net, int index) {
    return LayerRegistry<Dtype>::CreateLayer(net.layer(index));
  }
  virtual void NetIsBuilt(const Net<Dtype>& net) {}
  // These two return false to leave the work to Caffe.
  virtual bool ClearGradients(const Net<Dtype>& net) { return false; }
  virtual bool Update(SGDSolver<Dtype>* solver, Dtype rate) { return false; }

  Pass* pass() { return &pass_; }

 private:
  Pass pass_;
};

// Whether the nets that this thread makes from now on are lean. A lean net fuses more layers and
// reuses the memory of the blobs between them, which therefore cannot be read. Returns the setting
// that it replaces.
bool SetLeanNets(bool lean);

// Where a GPU's choices of kernels are kept. It starts as $SPDRF_CACHE, and empty keeps none.
std::string& TuningFolder();
// Whether a GPU's kernels are timed where no choice is kept. It starts as true. Timing takes up
// to seconds for each shape, which only long work repays.
bool& TunesKernels();

// Chooses by the net's `engine` and `precision`, and by Caffe's mode.
template <typename Dtype>
shared_ptr<Engine<Dtype>> MakeEngine(const NetParameter& net);
template <>
shared_ptr<Engine<float>> MakeEngine(const NetParameter& net);
template <>
shared_ptr<Engine<double>> MakeEngine(const NetParameter& net);

}  // namespace caffe
