// Shares the work on rows among the threads.
#pragma once

#include "engine/cpu/tiling.hpp"

namespace caffe {

class CpuBlender : public Blender {
 public:
  explicit CpuBlender(const RowCode& code) : code_(code) {}

  void Apply(const Blend& blend) const override;
  void Sum(const ChannelSums& moments, float* first, float* second) const override;
  void Gather(const Pool& pool, const void* input, void* output) const override;
  void Scatter(const Pool& pool, const void* output_diff, void* input_diff) const override;

 private:
  const RowCode& code_;
};

}  // namespace caffe
