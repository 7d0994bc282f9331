// Lets one piece of maths run on the CPU and on the GPU.
//
// A task is a struct with `operator()(Team team, int item)`. Device::ForEach gives each item to a
// team: one thread here, a warp in device.cuh. Teams reduce in a fixed order and never share
// outputs, so results do not depend on scheduling.
#pragma once

#include "caffe/blob.hpp"

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ inline
#else
#define HOST_DEVICE inline
#endif

namespace caffe {

// The indices below `stop` that fall to one member of a team.
template <int kStride>
struct Strided {
  int index, stop;
  HOST_DEVICE Strided begin() const { return *this; }
  HOST_DEVICE int end() const { return stop; }
  HOST_DEVICE bool operator!=(int end) const { return index < end; }
  HOST_DEVICE void operator++() { index += kStride; }
  HOST_DEVICE int operator*() const { return index; }
};

struct Cpu {
  struct Team {
    bool leads() const { return true; }
    Strided<1> Share(int count) const { return {0, count}; }
    void Sync() const {}
    template <typename T>
    T Sum(T value) const {
      return value;
    }
    template <typename T>
    T Max(T value) const {
      return value;
    }
  };

  template <typename Task>
  static void ForEach(int count, const Task& task) {
#pragma omp parallel for if (count > 1)
    for (int item = 0; item < count; ++item) task(Team(), item);
  }

  template <typename T>
  static const T* Read(const Blob<T>* blob) {
    return blob->cpu_data();
  }
  template <typename T>
  static T* Write(Blob<T>* blob) {
    return blob->mutable_cpu_data();
  }
  template <typename T>
  static const T* ReadDiff(const Blob<T>* blob) {
    return blob->cpu_diff();
  }
  template <typename T>
  static T* WriteDiff(Blob<T>* blob) {
    return blob->mutable_cpu_diff();
  }
};

}  // namespace caffe
