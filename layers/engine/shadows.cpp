#include "engine/shadows.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <boost/make_shared.hpp>
#include <mutex>
#include <unordered_set>

#include "caffe/util/math_functions.hpp"

namespace caffe {
namespace {

struct Views {
  std::mutex mutex;
  std::unordered_multiset<const SyncedMemory*> memories;
};

Views& AllViews() {
  static Views* const views = new Views();  // Python frees arrays after static destructors run.
  return *views;
}

}  // namespace

const float* ReadOn(Caffe::Brew device, SyncedMemory* memory) {
  return static_cast<const float*>(device == Caffe::GPU ? memory->gpu_data() : memory->cpu_data());
}

float* WriteOn(Caffe::Brew device, SyncedMemory* memory) {
  return static_cast<float*>(device == Caffe::GPU ? memory->mutable_gpu_data()
                                                  : memory->mutable_cpu_data());
}

HostView::HostView(shared_ptr<SyncedMemory> memory) : memory_(std::move(memory)) {
  const std::lock_guard<std::mutex> lock(AllViews().mutex);
  AllViews().memories.insert(memory_.get());
}

HostView::~HostView() {
  const std::lock_guard<std::mutex> lock(AllViews().mutex);
  AllViews().memories.erase(AllViews().memories.find(memory_.get()));
}

bool HostView::Exists(const SyncedMemory* memory) {
  const std::lock_guard<std::mutex> lock(AllViews().mutex);
  return Caffe::mode() == Caffe::CPU && AllViews().memories.count(memory);
}

void Publish(const shared_ptr<SyncedMemory::Shadow>& shadow, SyncedMemory* memory) {
  memory->set_shadow(shadow, true);
  if (HostView::Exists(memory)) memory->mutable_cpu_data();
}

void Supersede(const shared_ptr<SyncedMemory::Shadow>& shadow, SyncedMemory* memory) {
  const uintptr_t page = getpagesize(), start = reinterpret_cast<uintptr_t>(memory->cpu_data());
  const uintptr_t first = (start + page - 1) / page * page,
                  end = (start + memory->size()) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  Publish(shadow, memory);
}

void Withheld::Fill(SyncedMemory* plain) {
  plain->set_shadow(plain->shadow(), true);  // A second read must fail too.
  LOG(FATAL) << "a lean net does not keep this blob. Give it a Silence layer as a reader, or make "
             << "the net after caffe.set_lean_nets(False)";
}

void Zeros::Fill(SyncedMemory* plain) {
#ifndef CPU_ONLY
  if (Caffe::mode() == Caffe::GPU) {
    return caffe_gpu_memset(plain->size(), 0, plain->mutable_gpu_data());
  }
#endif
  caffe_memset(plain->size(), 0, plain->mutable_cpu_data());
}

GradientTarget GradientOf(Blob<float>* parameter, Caffe::Brew device) {
  SyncedMemory* diff = parameter->diff().get();
  const bool cleared = bool(ShadowAs<Zeros>(diff));
  if (cleared) Discard(diff);
  return {WriteOn(device, diff), !cleared};
}

void CopyOf::Fill(SyncedMemory* plain) {
  caffe_copy(source_->size() / sizeof(float), ReadOn(Caffe::mode(), source_.get()),
             WriteOn(Caffe::mode(), plain));
}

void PackMark::PutOn(SyncedMemory* weights) {
  struct Mark : SyncedMemory::Shadow {
    void Fill(SyncedMemory*) override {}  // Never the only copy.
  };
  mark_ = boost::make_shared<Mark>();
  if (!HostView::Exists(weights)) weights->set_shadow(mark_, false);
}

}  // namespace caffe
