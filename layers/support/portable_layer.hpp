// A layer of one bottom and one top, whose passes are written once for both devices.
//
// Its class has two templates, which take Cpu or Gpu as the Device:
//   void RunForward(const Blob<Dtype>* bottom, Blob<Dtype>* top);
//   void RunBackward(const Blob<Dtype>* top, bool propagate_down, Blob<Dtype>* bottom);
// A layer with more blobs, such as the forest's, declares itself with its own ForwardOn and
// BackwardOn, and uses only the DEFINE macros.
#pragma once

#include <vector>

#include "caffe/layer.hpp"
#include "support/device.hpp"

// Inside the class, which derives from Layer<Dtype>.
#define DECLARE_PORTABLE_LAYER(Type)                                                      \
 public:                                                                                  \
  using Blobs = std::vector<Blob<Dtype>*>;                                                \
  explicit Type##Layer(const LayerParameter& param) : Layer<Dtype>(param) {}              \
  void Reshape(const Blobs& bottom, const Blobs& top) override;                           \
  const char* type() const override { return #Type; }                                     \
  int ExactNumBottomBlobs() const override { return 1; }                                  \
  int ExactNumTopBlobs() const override { return 1; }                                     \
                                                                                          \
 protected:                                                                               \
  void RefuseInPlace(const Blobs& bottom, const Blobs& top) {                             \
    REQUIRE(top[0] != bottom[0]) << "it cannot work in place; give its top another name"; \
  }                                                                                       \
  template <typename Device>                                                              \
  void ForwardOn(const Blobs& bottom, const Blobs& top) {                                 \
    RunForward<Device>(bottom[0], top[0]);                                                \
  }                                                                                       \
  template <typename Device>                                                              \
  void BackwardOn(const Blobs& top, bool down, const Blobs& bottom) {                     \
    RunBackward<Device>(top[0], down, bottom[0]);                                         \
  }                                                                                       \
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;                       \
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;                       \
  void Backward_cpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) \
      override;                                                                           \
  void Backward_gpu(const Blobs& top, const std::vector<bool>& down, const Blobs& bottom) override

#define DEFINE_PASSES(Class, Device, suffix)                                            \
  template <typename Dtype>                                                             \
  void Class<Dtype>::Forward_##suffix(const Blobs& bottom, const Blobs& top) {          \
    ForwardOn<Device>(bottom, top);                                                     \
  }                                                                                     \
  template <typename Dtype>                                                             \
  void Class<Dtype>::Backward_##suffix(const Blobs& top, const std::vector<bool>& down, \
                                       const Blobs& bottom) {                           \
    BackwardOn<Device>(top, down[0], bottom);                                           \
  }

#ifdef CPU_ONLY
#define STUB_WITHOUT_GPU(Class) STUB_GPU(Class)
#else
#define STUB_WITHOUT_GPU(Class)
#endif

// In its .cpp file.
#define DEFINE_PORTABLE_LAYER(Type)    \
  DEFINE_PASSES(Type##Layer, Cpu, cpu) \
  STUB_WITHOUT_GPU(Type##Layer)        \
  INSTANTIATE_CLASS(Type##Layer);      \
  REGISTER_LAYER_CLASS(Type)

// In its .cu file.
#define DEFINE_PORTABLE_LAYER_ON_GPU(Type) \
  DEFINE_PASSES(Type##Layer, Gpu, gpu)     \
  INSTANTIATE_LAYER_GPU_FUNCS(Type##Layer)
