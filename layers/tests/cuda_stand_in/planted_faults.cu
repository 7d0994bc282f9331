// Each test plants a fault that a GPU would punish, beside the same code without it.
#include <gtest/gtest.h>

#include <numeric>

#include "engine/gpu/cudnn_context.hpp"
#include "engine/gpu/values.cuh"

namespace caffe {
namespace {

constexpr int kCount = 64;

class StandInTest : public testing::Test {
 protected:
  StandInTest() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // CUDA does not survive a plain fork.
    Caffe::set_mode(Caffe::GPU);
    std::iota(host_.begin(), host_.end(), 0);
    CUDA_CHECK(cudaMalloc(&device_, kCount * sizeof(float)));
  }

  void Upload() { caffe_copy(kCount, host_.data(), device_); }
  float Download(int place) {
    float value;
    caffe_copy(1, device_ + place, &value);
    return value;
  }

  std::vector<float> host_ = std::vector<float>(kCount);
  float* device_;
};

void Double(float* values, int count) {
  ForEachThread(count, [=](unsigned i) { values[i] *= 2; });
}

TEST_F(StandInTest, AKernelMayUseOnlyAllocatedDeviceMemory) {
  Upload();
  Double(device_, kCount);
  EXPECT_EQ(Download(kCount - 1), 2 * (kCount - 1));
  EXPECT_DEATH(Double(host_.data(), kCount), "a host address is used on the device, in RunThreads");
  EXPECT_DEATH(Double(device_, kCount + 1), "out of bounds");
  EXPECT_DEATH(Double(device_ - 1, 1), "stand-in");
  EXPECT_DEATH(Double(reinterpret_cast<float*>(reinterpret_cast<char*>(device_) + 2), 1),
               "misaligned");
  CUDA_CHECK(cudaFree(device_));
  EXPECT_DEATH(Double(device_, 1), "freed");
}

TEST_F(StandInTest, TheHostMayNotUseDeviceMemory) {
  Upload();
  EXPECT_DEATH(std::printf("%f", device_[0]), "a device address is used on the host");
}

TEST_F(StandInTest, MemoryThatWasNeverWrittenIsNaN) {
  Double(device_, kCount);
  EXPECT_TRUE(std::isnan(Download(5)));
}

TEST_F(StandInTest, AMissingHandOverBetweenStreamsGivesOldValues) {
  cudaStream_t stream;
  cudaEvent_t copied;
  CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CUDA_CHECK(cudaEventCreate(&copied));
  CUDA_CHECK(cudaMemcpyAsync(device_, host_.data(), kCount * sizeof(float), cudaMemcpyHostToDevice,
                             stream));
  CUDA_CHECK(cudaEventRecord(copied, stream));
  EXPECT_TRUE(std::isnan(Download(5)));
  CUDA_CHECK(cudaStreamWaitEvent(nullptr, copied));
  EXPECT_EQ(Download(5), 5);
}

template <bool kWaits>
__global__ void Reverse(float* values) {
  __shared__ float staged[kCount];
  staged[threadIdx.x] = values[threadIdx.x];
  if (kWaits) __syncthreads();
  values[threadIdx.x] = staged[kCount - 1 - threadIdx.x];
}

TEST_F(StandInTest, AMissingBarrierGivesAWrongResult) {
  Upload();
  Reverse<false><<<1, kCount>>>(device_);
  EXPECT_NE(Download(0), kCount - 1);
  Upload();
  Reverse<true><<<1, kCount>>>(device_);
  EXPECT_EQ(Download(0), kCount - 1);
}

__global__ void SwapNeighbours(float* values, int count) {
  if (threadIdx.x < count) values[threadIdx.x] = __shfl_xor_sync(~0u, values[threadIdx.x], 1);
}

TEST_F(StandInTest, EveryLaneMustJoinAShuffle) {
  Upload();
  SwapNeighbours<<<1, kCount>>>(device_, kCount);
  EXPECT_EQ(Download(40), 41);
  const auto without_the_last = [&] { SwapNeighbours<<<1, kCount>>>(device_, kCount - 1); };
  EXPECT_DEATH(without_the_last(), "some lanes of a warp");
}

TEST_F(StandInTest, AnEmptyGridIsAnError) {
  SwapNeighbours<<<0, kCount>>>(device_, 0);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
}

TEST_F(StandInTest, LibrariesMayNotBeGivenHostMemory) {
  EXPECT_DEATH(caffe_gpu_axpy(kCount, 1.f, host_.data(), device_), "host address.*cublasSaxpy");
  Upload();
  Blob<float> output(1, 8, 1, 1);
  const BlockShape shape{{1, 8, 1, 1}, {1, 8, 1, 1}, 1, 0, 1};
  const auto convolve = [&](const float* bias) {
    CudnnContext::OfCurrentDevice()->Run({CudnnProblem::kForwardBiased, shape, CUDNN_DATA_FLOAT},
                                         {device_, device_, output.mutable_gpu_data(), bias});
  };
  convolve(device_ + 8);
  EXPECT_EQ(output.cpu_data()[0], 140 + 8);  // The squares of 0 to 7, and the bias.
  EXPECT_DEATH(convolve(host_.data()), "host address.*cudnnBackendExecute");
}

}  // namespace
}  // namespace caffe
