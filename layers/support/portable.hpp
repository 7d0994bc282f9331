// Marks small functions that are compiled into host, device and vector code alike.
#pragma once

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#else
// Always inlined, so that no copy built for one instruction set is linked into code for another.
#define HOST_DEVICE inline __attribute__((always_inline))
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

struct TeamOfOne {
  HOST_DEVICE bool leads() const { return true; }
  HOST_DEVICE Strided<1> Share(int count) const { return {0, count}; }
  HOST_DEVICE void Sync() const {}
  template <typename T>
  HOST_DEVICE T Sum(T value) const {
    return value;
  }
  template <typename T>
  HOST_DEVICE T Max(T value) const {
    return value;
  }
};

}  // namespace caffe
