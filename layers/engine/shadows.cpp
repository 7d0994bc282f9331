#include "engine/shadows.hpp"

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

shared_ptr<ChannelsLast> ChannelsLast::Of(SyncedMemory* memory, const ImageShape& shape,
                                          const shared_ptr<ChannelsLast>& spare) {
  const Kernels& kernels = *spare->kernels_;
  const shared_ptr<ChannelsLast> own = ShadowAs<ChannelsLast>(memory);
  if (own && own->kernels_.get() == &kernels && own->shape_ == shape) return own;
  const float* plain = ReadOn(kernels.mode(), memory);
  kernels.ToChannelsLast(shape, plain, spare->Reshape(shape));
  return spare;
}

void* ChannelsLast::Reshape(const ImageShape& shape) {
  shape_ = shape;
  return buffer_.Reserve<char>(shape.count() * kernels_->value_bytes());
}

void ChannelsLast::Fill(SyncedMemory* plain) {
  CHECK_LE(shape_.count() * sizeof(float), plain->size());
  kernels_->ToPlain(shape_, values(), WriteOn(kernels_->mode(), plain));
}

void Withheld::Release(SyncedMemory* memory) {
  if (ShadowAs<Withheld>(memory)) memory->set_shadow(nullptr, false);
}

void Withheld::Fill(SyncedMemory* plain) {
  plain->set_shadow(plain->shadow(), true);  // A second read must fail too.
  Refuse();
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
  if (cleared) diff->set_shadow(nullptr, false);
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
