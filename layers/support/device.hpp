// Lets one piece of maths run on the CPU and on the GPU.
//
// A task is a struct with `operator()(Team team, int item)`. Device::ForEach gives each item to a
// team: one thread here, a warp in device.cuh. Teams reduce in a fixed order and never share
// outputs, so results do not depend on scheduling.
#pragma once

#include "caffe/blob.hpp"
#include "caffe/util/mkl_alternate.hpp"
#include "support/portable.hpp"
#include "support/products.hpp"

namespace caffe {

#if defined(__x86_64__) && !defined(__CUDACC__)
#define FOR_EACH_VECTOR_UNIT __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_VECTOR_UNIT
#endif

// The task is a copy, which no store through its pointers can change.
template <typename Task>
FOR_EACH_VECTOR_UNIT void RunItem(const Task task, int item) {
  task(TeamOfOne(), item);
}

struct Cpu {
  template <typename Task>
  static void ForEach(int count, const Task& task) {
#pragma omp parallel for if (count > 1)
    for (int item = 0; item < count; ++item) RunItem(task, item);
  }

  // Each product is on one thread, so its rounding does not depend on their number.
  template <typename T>
  static void Multiply(const Products<T>& p) {
    const auto gemm = std::get<sizeof(T) == sizeof(double)>(std::pair(cblas_sgemm, cblas_dgemm));
    const auto form = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int sample = 0; sample < p.samples; ++sample) {
      for (int head = 0; head < p.heads; ++head) {
        gemm(CblasRowMajor, form(p.left.transposed), form(p.right.transposed), p.rows, p.columns,
             p.depth, p.factor, p.left.of(sample, head), p.left.pitch, p.right.of(sample, head),
             p.right.pitch, 0, p.out.of(sample, head), p.out.pitch);
      }
    }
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
