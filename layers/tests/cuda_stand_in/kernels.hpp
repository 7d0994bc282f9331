// Runs a kernel's blocks one after another. Each thread runs alone until it waits for others.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#pragma GCC visibility push(hidden)
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace stand_in {

constexpr int kWarpSize = 32, kMostArgumentBytes = 4096;

// What one lane shows the others.
struct Offer {
  uint32_t words[8];
};

// `run` is called for each thread, with the device's copy of the arguments.
void RunKernel(const char* name, dim3 grid, dim3 block, const void* arguments, size_t bytes,
               void (*run)(void*));

void WaitForBlock();
// Returns every lane's offer, which holds until the next wait but one.
const Offer* WaitForWarp(const void* offer, size_t bytes);
// PTX's mma.m16n8k16 on bf16.
void MultiplyAdd(const unsigned* a, unsigned b0, unsigned b1, float* sum);

}  // namespace stand_in
#pragma GCC visibility pop
