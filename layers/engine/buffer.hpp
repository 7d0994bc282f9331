// Working memory on one device, which only grows. New memory is zero.
#pragma once

#include <memory>

#include "caffe/common.hpp"

namespace caffe {

class Buffer {
 public:
  explicit Buffer(Caffe::Brew device) : device_(device) {}

  // Growing discards the contents.
  template <typename T>
  T* Reserve(size_t count) {
    if (count * sizeof(T) > bytes_) Grow(count * sizeof(T));
    return get<T>();
  }
  template <typename T>
  T* get() const {
    return static_cast<T*>(memory_.get());
  }
  size_t bytes() const { return bytes_; }

 private:
  void Grow(size_t bytes);

  Caffe::Brew device_;
  size_t bytes_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace caffe
