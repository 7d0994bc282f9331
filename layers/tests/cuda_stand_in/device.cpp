#include "device.hpp"

#include <execinfo.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace stand_in {
namespace {

constexpr uintptr_t kFirstAddress = uintptr_t(1) << 45, kSpan = uintptr_t(1) << 42;
constexpr size_t kPage = 1 << 16, kTotalBytes = size_t(24) << 30;
// A larger allocation is only ever ballast, and filling it would take real memory.
constexpr size_t kMostFilled = size_t(1) << 30;

// For each page, where its allocation ends if that is open, or else 0.
uintptr_t* const open_until = reinterpret_cast<uintptr_t*>(kFirstAddress + kSpan);
const char* current_call = "host code";

struct Device {
  std::recursive_mutex turns;
  const pid_t process = getpid();
  int nested_calls = 0;
  uintptr_t next_address = kFirstAddress;
  size_t used_bytes = 0;
  std::map<uintptr_t, size_t> allocations, open;
  std::map<cudaStream_t, std::vector<std::function<void()>>> streams;

  Device() {
    const auto map = [](uintptr_t at, size_t bytes, int access) {
      constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
      STAND_IN_REQUIRE(mmap(reinterpret_cast<void*>(at), bytes, access, kFlags, -1, 0) !=
                       MAP_FAILED);
    };
    map(kFirstAddress, kSpan, PROT_NONE);
    map(kFirstAddress + kSpan, kSpan / kPage * sizeof(uintptr_t), PROT_READ | PROT_WRITE);
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      Fault(IsOnDevice(info->si_addr) ? "a device address is used on the host" : "a bad address");
    };
    sigaction(SIGSEGV, &action, nullptr);
  }
};

Device& TheDevice() {
  static Device* const device = new Device();  // Caffe frees memory after static destructors.
  return *device;
}

void SetOpen(uintptr_t start, size_t bytes, bool open) {
  const int access = open ? PROT_READ | PROT_WRITE : PROT_NONE;
  STAND_IN_REQUIRE(mprotect(reinterpret_cast<void*>(start), bytes, access) == 0);
  for (uintptr_t page = start; page < start + bytes; page += kPage) {
    open_until[(page - kFirstAddress) / kPage] = open ? start + bytes : 0;
  }
}

void OpenAllocationOf(uintptr_t first, size_t bytes) {
  Device& device = TheDevice();
  auto found = device.allocations.upper_bound(first);
  if (found == device.allocations.begin() ||
      (--found, first + bytes > found->first + found->second)) {
    Fault("device memory is freed or out of bounds");
  }
  SetOpen(found->first, found->second, true);
  device.open.insert(*found);
}

}  // namespace

void Fault(const char* what) {
  std::fprintf(stderr, "CUDA stand-in: %s, in %s\n", what, current_call);
  void* frames[24];
  backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)), STDERR_FILENO);
  std::abort();
}

Call::Call(const char* name) {
  Device& device = TheDevice();
  if (device.process != getpid()) Fault("CUDA is used after a fork");
  device.turns.lock();
  ++device.nested_calls;
  outer_name_ = std::exchange(current_call, name);
}

Call::~Call() {
  Device& device = TheDevice();
  current_call = outer_name_;
  if (--device.nested_calls == 0) {
    for (const auto& [start, bytes] : std::exchange(device.open, {})) SetOpen(start, bytes, false);
  }
  device.turns.unlock();
}

cudaError_t& LastError() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

size_t TotalBytes() { return kTotalBytes; }
size_t FreeBytes() { return kTotalBytes - TheDevice().used_bytes; }

void* Allocate(size_t bytes) {
  if (bytes > FreeBytes()) return nullptr;
  Device& device = TheDevice();
  char* memory = reinterpret_cast<char*>(device.next_address);
  device.allocations[device.next_address] = bytes;
  device.next_address += (bytes / kPage + 2) * kPage;
  device.used_bytes += bytes;
  STAND_IN_REQUIRE(device.next_address < kFirstAddress + kSpan);
  Fill(memory, 0xff, bytes);
  return memory;
}

void Fill(void* memory, int byte, size_t bytes) {
  char* first = OnDevice(static_cast<char*>(memory), bytes);
  if (bytes < kMostFilled) std::memset(first, byte, bytes);
}

void Free(void* memory) {
  Device& device = TheDevice();
  const auto allocation = device.allocations.extract(reinterpret_cast<uintptr_t>(memory));
  if (!allocation) Fault("what is freed was not allocated");
  device.used_bytes -= allocation.mapped();
  madvise(memory, allocation.mapped(), MADV_DONTNEED);
}

bool IsOnDevice(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - kFirstAddress < kSpan;
}

void Use(const void* address, size_t bytes, size_t alignment) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  if (!IsOnDevice(address)) Fault("a host address is used on the device");
  if (first + bytes > open_until[(first - kFirstAddress) / kPage]) OpenAllocationOf(first, bytes);
  if (first & (alignment - 1)) Fault("an address is misaligned");
}

cudaStream_t CreateStream() {
  static uintptr_t last = 16;  // The first few stand for CUDA's own streams.
  return TheDevice().streams.try_emplace(reinterpret_cast<cudaStream_t>(++last)).first->first;
}

void DestroyStream(cudaStream_t stream) {
  Finish(stream);
  TheDevice().streams.erase(stream);
}

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  stream ? TheDevice().streams.at(stream).push_back(std::move(work)) : work();
}

void Finish(cudaStream_t stream) {
  if (!stream) return;
  for (const auto& work : std::exchange(TheDevice().streams.at(stream), {})) work();
}

void FinishAllStreams() {
  for (const auto& [stream, _] : TheDevice().streams) Finish(stream);
}

}  // namespace stand_in
