// Chooses among a library's kernels by timing them.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <stdexcept>

#include "caffe/common.hpp"

namespace caffe {

// Times up to `most` of `count` candidates, and those after the `suggested` only while none has
// worked. `time` gives nothing for one that does not apply, and throws for one that fails.
inline std::optional<int> FastestCandidate(int count, int suggested, int most,
                                           const std::function<std::optional<float>(int)>& time) {
  std::optional<int> best;
  float best_time = INFINITY;
  for (int i = 0, timed = 0; i < (best ? suggested : count) && timed < most; ++i) {
    try {
      const std::optional<float> taken = time(i);
      timed += taken.has_value();
      if (taken && *taken < best_time) best = i, best_time = *taken;
    } catch (const std::runtime_error& error) {
      LOG(INFO) << "skipping candidate " << i << ": " << error.what();
    }
  }
  return best;
}

}  // namespace caffe
