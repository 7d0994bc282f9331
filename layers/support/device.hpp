// Lets one piece of maths run on the CPU and on the GPU.
//
// A task is a struct with `operator()(Team team, int item)`. Device::ForEach gives each item to a
// team: one thread here, a warp in device.cuh. Teams reduce in a fixed order and never share
// outputs, so results do not depend on scheduling.
#pragma once

#include "caffe/blob.hpp"
#include "support/portable.hpp"

namespace caffe {

struct Cpu {
  template <typename Task>
  static void ForEach(int count, const Task& task) {
#pragma omp parallel for if (count > 1)
    for (int item = 0; item < count; ++item) task(TeamOfOne(), item);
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
