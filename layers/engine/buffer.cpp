#include "engine/buffer.hpp"

#include <sys/mman.h>

namespace caffe {

void Buffer::Grow(size_t bytes) {
  memory_.reset();
  bytes_ = 0;
  void* memory = nullptr;
  if (device_ == Caffe::CPU) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    LOG_IF(FATAL, memory == MAP_FAILED) << "out of memory; try a smaller batch_size";
    madvise(memory, bytes, MADV_HUGEPAGE);
    memory_.reset(memory, [bytes](void* mapped) { munmap(mapped, bytes); });
  } else {
#ifndef CPU_ONLY
    CUDA_CHECK(cudaMalloc(&memory, bytes));
    memory_.reset(memory, cudaFree);
    CUDA_CHECK(cudaMemset(memory, 0, bytes));
#endif
  }
  bytes_ = bytes;
}

}  // namespace caffe
