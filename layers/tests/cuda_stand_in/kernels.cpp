#include "kernels.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device.hpp"
#include "rounding.hpp"

#pragma GCC visibility push(hidden)
uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
extern char __ehdr_start, _end;  // The linker's bounds of this library.

// swapcontext would make a system call at each of a kernel's millions of waits.
extern "C" void SwitchStack(void** from, void* to);
asm(R"(
  .text
  .hidden SwitchStack
  .globl SwitchStack
SwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx
)");
#pragma GCC visibility pop

namespace stand_in {
namespace {

constexpr int kMostThreads = 1024, kMostRowsOfBlocks = 65535, kSavedRegisters = 6;
constexpr int kStackBytes = (32 << 10) + 192;  // Not a power of two, or all would share cache sets.

struct Thread {
  enum { kNew, kWaitsForWarp, kWaitsForBlock, kDone } state = kNew;
  void* stack = nullptr;
  int side = 0;  // Lanes offer into two arrays in turn, since the first goes on before the last.
};

// A kernel may touch these without a check, as it may its shared memory: all lie in this library.
alignas(64) char stacks[kMostThreads][kStackBytes];
alignas(64) char arguments_on_device[kMostArgumentBytes];
Offer offers[kMostThreads / kWarpSize][2][kWarpSize];

Thread threads[kMostThreads];
int current, warp_end;
void* scheduler;
void (*kernel)(void*);
[[gnu::tls_model("initial-exec")]] thread_local bool in_kernel;

void SetThreadIndex() {
  const unsigned row = current / blockDim.x;
  threadIdx = {current % blockDim.x, row % blockDim.y, row / blockDim.y};
}

// A thread that ends without waiting leaves its stack to the next.
[[noreturn]] void RunNewThreads() {
  while (true) {
    kernel(arguments_on_device);
    threads[current].state = Thread::kDone;
    if (current + 1 == warp_end || threads[current + 1].state != Thread::kNew) break;
    ++current;
    SetThreadIndex();
  }
  SwitchStack(&threads[current].stack, scheduler);
  __builtin_unreachable();
}

void ResumeCurrent() {
  Thread& thread = threads[current];
  if (thread.state == Thread::kNew) {
    void** entry = reinterpret_cast<void**>(stacks[current] + kStackBytes) - 2;
    *entry = reinterpret_cast<void*>(RunNewThreads);
    thread.stack = entry - kSavedRegisters;
  }
  SetThreadIndex();
  SwitchStack(&scheduler, thread.stack);
}

// Until it ends, or waits for its block. Returns whether it waits.
bool RunWarp(int first, int end) {
  const auto count = [&](auto state) {
    return std::count_if(threads + first, threads + end,
                         [&](const Thread& thread) { return thread.state == state; });
  };
  warp_end = end;
  int waiting;
  do {
    for (current = first; current < end; ++current) {
      if (threads[current].state != Thread::kDone) ResumeCurrent();
    }
    waiting = count(Thread::kWaitsForWarp);
    if (waiting % kWarpSize) Fault("some lanes of a warp wait for others that never come");
  } while (waiting);
  return count(Thread::kWaitsForBlock);
}

void RunBlock(int size) {
  std::fill_n(threads, size, Thread());
  for (bool waits = true; std::exchange(waits, false);) {
    for (int first = 0; first < size; first += kWarpSize) {
      waits |= RunWarp(first, std::min(first + kWarpSize, size));
    }
  }
}

inline void CheckAccess(const char* address, size_t bytes, size_t alignment) {
  if (in_kernel && (address < &__ehdr_start || address >= &_end)) Use(address, bytes, alignment);
}

}  // namespace

void RunKernel(const char* name, dim3 grid, dim3 block, const void* arguments, size_t bytes,
               void (*run)(void*)) {
  const Call call(name);
  const int size = block.x * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z || grid.y > kMostRowsOfBlocks || !size || size > kMostThreads) {
    LastError() = cudaErrorInvalidConfiguration;
    return;
  }
  std::memcpy(arguments_on_device, arguments, bytes);
  gridDim = grid, blockDim = block, kernel = run, in_kernel = true;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) blockIdx = {x, y, z}, RunBlock(size);
    }
  }
  in_kernel = false;
}

void WaitForBlock() {
  threads[current].state = Thread::kWaitsForBlock;
  SwitchStack(&threads[current].stack, scheduler);
}

const Offer* WaitForWarp(const void* offer, size_t bytes) {
  Thread& thread = threads[current];
  Offer* all = offers[current / kWarpSize][thread.side ^= 1];
  std::copy_n(static_cast<const uint32_t*>(offer), bytes / 4, all[current % kWarpSize].words);
  thread.state = Thread::kWaitsForWarp;
  SwitchStack(&thread.stack, scheduler);
  return all;
}

// A quad of lanes holds rows `quad` and `quad + 8` of A and of the sums, and column `quad` of B.
void MultiplyAdd(const unsigned* a, unsigned b0, unsigned b1, float* sum) {
  const int quad = current % kWarpSize / 4, member = current % 4;
  const Offer own{{a[0], a[1], a[2], a[3], b0, b1}};
  const Offer* lanes = WaitForWarp(&own, sizeof(own));
  for (int i = 0; i < 4; ++i) {
    const int lower = i / 2, column = 2 * member + i % 2;
    for (int pair = 0; pair < 8; ++pair) {
      const uint32_t left = lanes[4 * quad + pair % 4].words[pair / 4 * 2 + lower];
      const uint32_t right = lanes[4 * column + pair % 4].words[4 + pair / 4];
      sum[i] += FromBf16(left) * FromBf16(right) + FromBf16(left >> 16) * FromBf16(right >> 16);
    }
  }
}

}  // namespace stand_in

// -fsanitize=kernel-address calls these at each load and store of the translated sources.
#pragma GCC visibility push(hidden)
#define HOOK(name, bytes, alignment, ...)                                       \
  extern "C" void __asan_##name##_noabort(const char* address, ##__VA_ARGS__) { \
    stand_in::CheckAccess(address, bytes, alignment);                           \
  }
#define HOOKS(bytes) HOOK(load##bytes, bytes, bytes) HOOK(store##bytes, bytes, bytes)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(loadN, bytes, 1, size_t bytes)
HOOK(storeN, bytes, 1, size_t bytes)
extern "C" void __asan_handle_no_return() {}
extern "C" void __asan_before_dynamic_init() {}
extern "C" void __asan_after_dynamic_init() {}
#pragma GCC visibility pop
