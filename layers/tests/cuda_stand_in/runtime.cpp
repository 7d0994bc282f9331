// CUDA's runtime, as far as Caffe uses it.
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "device.hpp"

using namespace stand_in;

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::chrono::steady_clock::time_point recorded;
};

namespace {

constexpr int kDevices = 2, kCapability = 8, kProcessors = 3;
thread_local int current_device = 0;

// Runs one call of the runtime.
template <typename Work>
cudaError_t Do(const char* name, const Work& work) {
  const Call call(name);
  work();
  return cudaSuccess;
}

void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyHostToDevice) STAND_IN_REQUIRE(IsOnDevice(to) && !IsOnDevice(from));
  if (kind == cudaMemcpyDeviceToHost) STAND_IN_REQUIRE(!IsOnDevice(to) && IsOnDevice(from));
  for (const void* side : {static_cast<const void*>(to), from}) {
    if (bytes && IsOnDevice(side)) Use(side, bytes, 1);
  }
  std::memcpy(to, from, bytes);
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}
cudaError_t cudaGetLastError() { return std::exchange(LastError(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return LastError(); }

cudaError_t cudaGetDeviceCount(int* count) {
  return Do(__func__, [&] { *count = kDevices; });
}
cudaError_t cudaGetDevice(int* device) {
  return Do(__func__, [&] { *device = current_device; });
}
cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return LastError() = cudaErrorInvalidDevice;
  return Do(__func__, [&] { current_device = device; });
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"Stand-in"};
  properties->major = kCapability;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  STAND_IN_REQUIRE(attribute == cudaDevAttrMultiProcessorCount);
  *value = kProcessors;
  return cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() { return Do(__func__, FinishAllStreams); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Do(__func__, [&] { *free = FreeBytes(), *total = TotalBytes(); });
}
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Call call(__func__);
  *memory = bytes ? Allocate(bytes) : nullptr;
  return *memory || !bytes ? cudaSuccess : LastError() = cudaErrorMemoryAllocation;
}
cudaError_t cudaFree(void* memory) {
  return memory ? Do(__func__, [&] { FinishAllStreams(), Free(memory); }) : cudaSuccess;
}
cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return posix_memalign(memory, 4096, bytes) ? cudaErrorMemoryAllocation : cudaSuccess;
}
cudaError_t cudaFreeHost(void* memory) {
  return Do(__func__, [&] { FinishAllStreams(), std::free(memory); });
}
cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
  return Do(__func__, [&] { Fill(memory, value, bytes); });
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Do(__func__, [&] { Copy(to, from, bytes, kind); });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Do(__func__, [&] { Enqueue(stream, [=] { Copy(to, from, bytes, kind); }); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return Do(__func__, [&] { *stream = CreateStream(); });
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Do(__func__, [&] { DestroyStream(stream); });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Do(__func__, [&] { Finish(stream); });
}
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned) {
  return cudaEventSynchronize(event);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return Do(__func__, [&] { *event = new CUevent_st(); });
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Do(__func__, [&] { delete event; });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Do(__func__, [&] { *event = {stream, std::chrono::steady_clock::now()}; });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaStreamSynchronize(event->stream); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count();
  return cudaSuccess;
}
