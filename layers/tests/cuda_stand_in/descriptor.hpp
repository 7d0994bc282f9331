// One of cuDNN's backend descriptors: its attributes, with each value widened to 64 bits.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace stand_in {

// It holds copies of the descriptors that it names, as they were when they were set.
struct Descriptor {
  using Name = cudnnBackendAttributeName_t;

  std::map<Name, std::vector<int64_t>> numbers;
  std::map<Name, std::vector<std::shared_ptr<const Descriptor>>> parts;

  int64_t number(Name name, int place = 0) const { return numbers.at(name).at(place); }
  const Descriptor& part(Name name, int place = 0) const { return *parts.at(name).at(place); }
};

// Runs an operation graph: one pass of a convolution, and after a forward one a bias and a ReLU.
void RunGraph(const Descriptor& graph, const Descriptor& variant_pack);

}  // namespace stand_in
