// What differs between GPUs: which are refused, how kernels are chosen, and how memory is used.
#include <dlfcn.h>

#include <thread>

#include "engine/chip.hpp"
#include "engine/gpu/runtime_compiler.hpp"
#include "engine/gpu/tuning.hpp"
#include "tests/support.hpp"

#ifndef CPU_ONLY
#include <cudnn.h>
#endif

namespace caffe {

TEST(ChipTest, OldChipsAreRefusedByName) {
  const Chip v100{"Tesla V100", 7, 0}, t4{"Tesla T4", 7, 5}, future{"Next", 14, 0};
  EXPECT_REFUSED(v100.RequireSupport(NetParameter::FP32), "V100 has compute capability 7.0");
  EXPECT_REFUSED(t4.RequireSupport(NetParameter::BF16), "bf16 needs 8.0");
  EXPECT_NO_THROW(t4.RequireSupport(NetParameter::FP32));
  EXPECT_NO_THROW(future.RequireSupport(NetParameter::BF16));
}

TEST(TuningTest, SkipsCandidatesThatFailOrDoNotApply) {
  constexpr float kFails = -1, kUnfit = 0;
  const auto fastest = [](std::vector<float> times, int suggested, int most) {
    return FastestCandidate(times.size(), suggested, most, [&](int i) -> std::optional<float> {
      LOG_IF(FATAL, times[i] == kFails) << "it fails";
      return times[i] == kUnfit ? std::nullopt : std::optional(times[i]);
    });
  };
  EXPECT_EQ(fastest({kFails, 3, kUnfit, kFails, 2, 1}, 6, 2), 4);
  EXPECT_EQ(fastest({5, 1}, 1, 9), 0);
  EXPECT_EQ(fastest({kFails, kUnfit, 7, 1}, 2, 9), 2);
  EXPECT_EQ(fastest({kFails, kUnfit}, 2, 9), std::nullopt);
}

#ifndef CPU_ONLY

TEST(RuntimeCompilerTest, CompilesAKernel) {
  void* nvrtc = LoadRuntimeCompiler();
  ASSERT_NE(nvrtc, nullptr);
  const auto call = [&](const char* name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(nvrtc, name))(arguments...);
  };
  void* program;
  const char *source = "__global__ void Halve(float* x) { *x /= 2; }", *chip = "-arch=sm_80";
  ASSERT_EQ(call("nvrtcCreateProgram", &program, source, "halve.cu", 0, nullptr, nullptr), 0);
  EXPECT_EQ(call("nvrtcCompileProgram", program, 1, &chip), 0);
  call("nvrtcDestroyProgram", &program);
}

class GpuMemoryTest : public DeviceTest<On<float, Caffe::GPU>> {
 protected:
  static size_t FreeBytes() {
    size_t free, total;
    CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return free;
  }

  // Takes a step of a layer like VGG's conv1_2, and returns an output that should be 9.
  static float Step(int batch, const string& engine) {
    Net<float> net(Parse<NetParameter>(
        "engine: " + engine + " force_backward: true layer { name: 'in' type: 'Input' top: 'in'" +
        " input_param { shape { dim: [" + std::to_string(batch) + ", 64, 224, 224] } } }" +
        "layer { name: 'out' type: 'Convolution' bottom: 'in' top: 'out' convolution_param {" +
        " num_output: 64 kernel_size: 3 pad: 1 weight_filler { value: 0.015625 } } }"));
    Blob<float>* input = net.input_blobs()[0];
    caffe_gpu_set(input->count(), 1.f, input->mutable_gpu_data());
    net.ForwardBackward();
    return net.output_blobs()[0]->data_at(batch - 1, 63, 5, 5);
  }
};

TEST_F(GpuMemoryTest, ASmallerBatchRunsAfterMemoryRanOut) {
  for (const string engine : {"CAFFE", "FAST"}) {
    SyncedMemory ballast(FreeBytes() - (size_t(1) << 30));
    ballast.gpu_data();
    EXPECT_REFUSED(Step(128, engine), "try a smaller batch_size");
    EXPECT_EQ(Step(2, engine), 9);
  }
}

TEST_F(GpuMemoryTest, NetsOnThreadsLeaveNothingBehind) {
  // A GPU hands out memory in large pieces. The stand-in is slow, but counts every byte.
  const bool stands_in = cudnnGetVersion() == 0;
  const auto step_on_threads = [&] {
    std::thread threads[3];
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        Caffe::set_mode(Caffe::GPU);
        EXPECT_EQ(Step(stands_in ? 1 : 16, "FAST"), 9);
      });
    }
    for (std::thread& thread : threads) thread.join();
  };
  step_on_threads();  // Loads the libraries' kernels, which stay.
  const size_t before = FreeBytes();
  for (int round = 0; round < 2; ++round) step_on_threads();
  EXPECT_GE(FreeBytes() + (stands_in ? 0 : size_t(32) << 20), before);
}

#endif

}  // namespace caffe
