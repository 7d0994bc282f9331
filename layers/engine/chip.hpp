// Which GPUs this build can run on.
#pragma once

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

struct Chip {
  std::string name;
  int major, minor;  // Its compute capability.

  // Otherwise the first kernel would fail, and say only that it has no image for the device.
  void RequireSupport(NetParameter::Precision precision) const {
    const std::string has = name + " has compute capability " + std::to_string(major) + "." +
                            std::to_string(minor) + ", but ";
    REQUIRE(10 * major + minor >= 75)
        << has << "CUDA 13 needs 7.5 or more (a T4, an RTX 20 or later); run on the CPU instead";
    REQUIRE(precision != NetParameter::BF16 || major >= 8)
        << has << "bf16 needs 8.0 or more; use fp32";
  }
};

}  // namespace caffe
