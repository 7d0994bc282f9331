// What the layer tests share.
#pragma once

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "caffe/caffe.hpp"
#include "caffe/util/math_functions.hpp"

namespace caffe {

template <typename T, Caffe::Brew kMode>
struct On {
  using Dtype = T;
  static constexpr Caffe::Brew mode = kMode;
};
using Devices = testing::Types<On<float, Caffe::CPU>, On<double, Caffe::CPU>, On<float, Caffe::GPU>,
                               On<double, Caffe::GPU>>;

inline bool HasGpu() {
#ifdef CPU_ONLY
  return false;
#else
  return Caffe::CheckDevice(0);
#endif
}

#define USE_MODE_OR_SKIP(mode)                                     \
  if ((mode) == Caffe::GPU && !HasGpu()) GTEST_SKIP() << "no GPU"; \
  Caffe::set_mode(mode);                                           \
  Caffe::set_random_seed(1701)

template <typename Device>
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override { USE_MODE_OR_SKIP(Device::mode); }
};

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

template <typename Dtype>
std::vector<double> Values(const Blob<Dtype>& blob) {
  return {blob.cpu_data(), blob.cpu_data() + blob.count()};
}

template <typename Dtype>
std::vector<double> Diffs(const Blob<Dtype>& blob) {
  return {blob.cpu_diff(), blob.cpu_diff() + blob.count()};
}

template <typename Dtype>
void Assign(const std::vector<double>& values, Blob<Dtype>* blob) {
  ASSERT_EQ(values.size(), blob->count());
  std::copy(values.begin(), values.end(), blob->mutable_cpu_data());
}

template <typename Dtype>
void FillUniform(double low, double high, Blob<Dtype>* blob) {
  caffe_rng_uniform<Dtype>(blob->count(), low, high, blob->mutable_cpu_data());
}

// The tolerance is absolute below 1, and relative above.
inline void ExpectClose(const std::vector<double>& found, const std::vector<double>& expected,
                        double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    ASSERT_NEAR(found[i], expected[i], tolerance * std::max(1.0, std::abs(expected[i]))) << i;
  }
}

#define EXPECT_REFUSED(statement, words)                                                 \
  try {                                                                                  \
    statement;                                                                           \
    ADD_FAILURE() << "no error";                                                         \
  } catch (const std::runtime_error& error) {                                            \
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what(); \
  }

}  // namespace caffe
