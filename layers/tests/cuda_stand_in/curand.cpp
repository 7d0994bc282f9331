// cuRAND, as far as Caffe uses it. Its numbers are not cuRAND's.
#include <curand.h>

#include <algorithm>
#include <random>

#include "device.hpp"

using namespace stand_in;

struct curandGenerator_st : std::mt19937 {};

namespace {

template <typename T, typename Distribution>
curandStatus_t Draw(curandGenerator_t generator, T* out, size_t count, Distribution distribution) {
  const Call call("curandGenerate");
  std::generate_n(OnDevice(out, count), count, [&] { return distribution(*generator); });
  return CURAND_STATUS_SUCCESS;
}

}  // namespace

curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
  *generator = new curandGenerator_st();
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  delete generator;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator,
                                                  unsigned long long seed) {
  generator->seed(seed);
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetGeneratorOffset(curandGenerator_t generator, unsigned long long offset) {
  generator->discard(offset);
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandGenerate(curandGenerator_t generator, unsigned* out, size_t count) {
  return Draw(generator, out, count, std::uniform_int_distribution<unsigned>());
}
curandStatus_t curandGenerateUniform(curandGenerator_t generator, float* out, size_t count) {
  return Draw(generator, out, count, std::uniform_real_distribution<float>());
}
curandStatus_t curandGenerateUniformDouble(curandGenerator_t generator, double* out, size_t count) {
  return Draw(generator, out, count, std::uniform_real_distribution<double>());
}
curandStatus_t curandGenerateNormal(curandGenerator_t generator, float* out, size_t count,
                                    float mean, float deviation) {
  return Draw(generator, out, count, std::normal_distribution(mean, deviation));
}
curandStatus_t curandGenerateNormalDouble(curandGenerator_t generator, double* out, size_t count,
                                          double mean, double deviation) {
  return Draw(generator, out, count, std::normal_distribution(mean, deviation));
}
