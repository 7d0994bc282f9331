// NVRTC, with which cuDNN compiles its fused kernels.
#pragma once

namespace caffe {

// Its handle for dlsym, or null if it or its library of built-ins is absent.
//
// NVRTC asks for that library by name alone, and does not look beside itself, where NVIDIA's wheel
// has it. libcaffe's own search path has that folder, and a library that is loaded is found.
void* LoadRuntimeCompiler();

}  // namespace caffe
