// The forms in which the fast engine holds a blob's values until somebody asks for the plain ones.
#pragma once

#include "caffe/blob.hpp"
#include "engine/kernels.hpp"

namespace caffe {

const float* ReadOn(Caffe::Brew device, SyncedMemory* memory);
float* WriteOn(Caffe::Brew device, SyncedMemory* memory);

// Marks memory that NumPy can read and write at any time, unseen, and that must therefore stay
// plain.
class HostView {
 public:
  explicit HostView(shared_ptr<SyncedMemory> memory);
  HostView(const HostView&) = delete;
  ~HostView();
  // In GPU mode Caffe itself never keeps views current, so there they do not count.
  static bool Exists(const SyncedMemory* memory);

 private:
  const shared_ptr<SyncedMemory> memory_;
};

// Makes `shadow` the holder of the memory's values.
void Publish(const shared_ptr<SyncedMemory::Shadow>& shadow, SyncedMemory* memory);

// Likewise, for long: the pages of the host's plain copy go back to the system.
void Supersede(const shared_ptr<SyncedMemory::Shadow>& shadow, SyncedMemory* memory);

template <typename Form>
shared_ptr<Form> ShadowAs(const SyncedMemory* memory) {
  return boost::dynamic_pointer_cast<Form>(memory->shadow());
}

// Lets go of values that are about to be overwritten, without making them plain first.
inline void Discard(SyncedMemory* memory) { memory->set_shadow(nullptr, false); }

// Values that a lean net did not keep. Reading them is an error.
class Withheld : public SyncedMemory::Shadow {
 public:
  void Fill(SyncedMemory* plain) override;
};

// A cleared gradient, which the first gradient to arrive replaces.
class Zeros : public SyncedMemory::Shadow {
 public:
  void Fill(SyncedMemory* plain) override;
};
GradientTarget GradientOf(Blob<float>* parameter, Caffe::Brew device);

// Caffe leaves the step that it took in a parameter's diff; that step is the solver's history.
class CopyOf : public SyncedMemory::Shadow {
 public:
  explicit CopyOf(shared_ptr<SyncedMemory> source) : source_(std::move(source)) {}
  void Fill(SyncedMemory* plain) override;

 private:
  const shared_ptr<SyncedMemory> source_;
};

// Tells whether a packed copy of some weights is current: any write to them drops its mark.
class PackMark {
 public:
  bool IsOn(const SyncedMemory* weights) const { return mark_ && weights->shadow() == mark_; }
  void PutOn(SyncedMemory* weights);
  void Clear() { mark_.reset(); }

 private:
  shared_ptr<SyncedMemory::Shadow> mark_;
};

}  // namespace caffe
