// Random draws that are the same with every compiler and standard library.
#pragma once

#include <boost/random/uniform_int_distribution.hpp>

#include "caffe/util/math_functions.hpp"
#include "caffe/util/rng.hpp"

namespace caffe {

// From a layer's own `seed` field, or else from Caffe's stream.
template <typename Parameter>
rng_t SeededRandom(const Parameter& parameter) {
  return rng_t(parameter.has_seed() ? parameter.seed() : caffe_rng_rand());
}

inline int RandomBelow(int count, rng_t* random) {
  return boost::random::uniform_int_distribution<int>(0, count - 1)(*random);
}

// Evenly from -limit to limit. A limit of 0 leaves the generator as it is.
inline float RandomWithin(float limit, rng_t* random) {
  return limit == 0 ? 0 : limit * ((*random)() / float(1u << 31) - 1);
}

}  // namespace caffe
