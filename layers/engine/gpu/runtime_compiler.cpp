#include "engine/gpu/runtime_compiler.hpp"

#include <dlfcn.h>

#include <string>

namespace caffe {

void* LoadRuntimeCompiler() {
  void* compiler = dlopen("libnvrtc.so.13", RTLD_LAZY);
  if (!compiler) return nullptr;
  int major = 0, minor = 0;
  reinterpret_cast<int (*)(int*, int*)>(dlsym(compiler, "nvrtcVersion"))(&major, &minor);
  const std::string version = std::to_string(major) + "." + std::to_string(minor);
  return dlopen(("libnvrtc-builtins.so." + version).c_str(), RTLD_LAZY) ? compiler : nullptr;
}

}  // namespace caffe
