// The stand-in's device: its memory and its streams.
//
// Device memory is a mapping that the host may not touch. A call of the stand-in opens each
// allocation that it uses, and closes them all again as it returns. Addresses are never reused.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#pragma GCC visibility push(hidden)
namespace stand_in {

// Prints the fault and where it happened, and aborts.
[[noreturn]] void Fault(const char* what);
#define STAND_IN_REQUIRE(condition) ((condition) ? void() : stand_in::Fault("not " #condition))

// One call of a library, or one kernel. Threads take turns at these.
class Call {
 public:
  explicit Call(const char* name);
  Call(const Call&) = delete;
  ~Call();

 private:
  const char* outer_name_;
};

// What cudaGetLastError will give on this thread.
cudaError_t& LastError();

size_t TotalBytes();
size_t FreeBytes();
// The memory starts as NaN. Null if too little is free.
void* Allocate(size_t bytes);
void Free(void* memory);
void Fill(void* memory, int byte, size_t bytes);

bool IsOnDevice(const void* address);
// Within a Call: a fault unless one allocation holds all these bytes.
void Use(const void* address, size_t bytes, size_t alignment);

template <typename T>
T* OnDevice(const T* values, size_t count, size_t alignment = sizeof(T)) {
  if (count) Use(values, count * sizeof(T), alignment);
  return const_cast<T*>(values);
}

// Work on the default stream runs at once. On any other it runs as late as it may, which shows a
// buffer that is read or reused too early.
cudaStream_t CreateStream();
void DestroyStream(cudaStream_t stream);
void Enqueue(cudaStream_t stream, std::function<void()> work);
void Finish(cudaStream_t stream);
void FinishAllStreams();

}  // namespace stand_in
#pragma GCC visibility pop
