// Builds one net twice, on the fast engine and on Caffe's own CPU code, and compares the two.
#pragma once

#include <optional>
#include <sstream>

#include "caffe/sgd_solvers.hpp"
#include "engine/engine.hpp"
#include "engine/kernels.hpp"
#include "support/random.hpp"
#include "tests/bf16_rounding.hpp"

namespace caffe {

struct EngineCase {
  const char* name;
  Caffe::Brew mode;
  NetParameter::Precision precision;
  double tolerance;  // In relative norm.
  bool lean;
};

inline double RelativeError(const std::vector<double>& found, const std::vector<double>& expected) {
  double error = 0, norm = 1e-30;
  for (size_t i = 0; i < found.size(); ++i) {
    error += std::pow(found[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

class Layers {
 public:
  Layers(int samples, int channels, int height, int width) {
    text_ << "layer { name: 'data' type: 'Input' top: 'data' input_param { shape { dim: ["
          << samples << "," << channels << "," << height << "," << width << "] } } }";
  }
  Layers& Convolution(const string& name, int outputs,
                      const string& settings = "kernel_size: 3 pad: 1") {
    return Add(name, "Convolution", "convolution_param { " + Filled(outputs) + settings + " }");
  }
  Layers& Product(const string& name, int outputs, const string& extra = "") {
    return Add(name, "InnerProduct", "inner_product_param { " + Filled(outputs) + " }" + extra);
  }
  Layers& Relu() { return InPlace("relu_", "ReLU", ""); }
  Layers& InPlace(const string& prefix, const string& type, const string& settings) {
    text_ << "layer { name: '" << prefix << top_ << "' type: '" << type << "' bottom: '" << top_
          << "' top: '" << top_ << "' " << settings << " }";
    return *this;
  }
  Layers& From(const string& blob) {
    top_ = blob;
    return *this;
  }
  const string& top() const { return top_; }
  Layers& Pool() {
    return Add("pool_" + top_, "Pooling", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }");
  }
  Layers& Add(const string& name, const string& type, const string& settings) {
    text_ << "layer { name: '" << name << "' type: '" << type << "' bottom: '" << top_ << "' top: '"
          << name << "' " << settings << " }";
    top_ = name;
    return *this;
  }
  string text() const { return text_.str(); }

 private:
  static string Filled(int outputs) {
    return "num_output: " + std::to_string(outputs) + " weight_filler { type: 'msra' }" +
           " bias_filler { type: 'gaussian' std: 0.1 } ";
  }
  std::ostringstream text_;
  string top_ = "data";
};

class EngineTest : public testing::TestWithParam<EngineCase> {
 protected:
  void SetUp() override {
    USE_MODE_OR_SKIP(GetParam().mode);
    if (GetParam().mode == Caffe::CPU && GetParam().precision == NetParameter::BF16 &&
        !CpuHasBf16()) {
      GTEST_SKIP() << "this processor has no bf16";
    }
    SetLeanNets(lean());
  }
  void TearDown() override { SetLeanNets(false); }

  bool lean() const { return GetParam().lean; }

  // Makes the same solver twice, with the same weights and input.
  void Build(const Layers& layers, const string& settings = "", bool input_diff = true) {
    auto param = Parse<SolverParameter>(
        "base_lr: 1e-3 lr_policy: 'fixed' momentum: 0.9 weight_decay: 0.05 random_seed: 5 " +
        settings + " net_param { " + layers.text() + " }");
    param.mutable_net_param()->set_force_backward(input_diff);
    for (bool fast : {false, true}) {
      Caffe::set_mode(fast ? GetParam().mode : Caffe::CPU);
      param.mutable_net_param()->set_engine(fast ? NetParameter::FAST : NetParameter::CAFFE);
      if (fast) param.mutable_net_param()->set_precision(GetParam().precision);
      solvers_[fast].reset(new SGDSolver<float>(param));
      FillCoarse(net(fast).input_blobs()[0], false);
    }
    if (GetParam().precision == NetParameter::BF16)
      rounding_.emplace(&net(false), GetParam().mode, lean());
  }

  // Values that every precision holds exactly.
  static void FillCoarse(Blob<float>* blob, bool diff) {
    rng_t random(blob->count());
    float* values = diff ? blob->mutable_cpu_diff() : blob->mutable_cpu_data();
    for (int i = 0; i < blob->count(); ++i) values[i] = (RandomBelow(255, &random) - 127) / 64.f;
  }

  Net<float>& net(bool fast) { return *solvers_[fast]->net(); }

  template <typename Action>
  void OnBoth(const Action& action) {
    for (bool fast : {true, false}) {
      Caffe::set_mode(fast ? GetParam().mode : Caffe::CPU);
      action(*solvers_[fast], net(fast));
    }
  }

  void ForwardAndBackward() {
    OnBoth([](Solver<float>&, Net<float>& net) {
      net.Forward();
      FillCoarse(net.output_blobs()[0], true);
      net.Backward();
    });
  }

  void ExpectSameData(const string& blob) {
    EXPECT_LE(RelativeError(Values(*net(true).blob_by_name(blob)),
                            Values(*net(false).blob_by_name(blob))),
              GetParam().tolerance)
        << blob;
  }

  void ExpectSameDiff(const string& blob) {
    EXPECT_LE(
        RelativeError(Diffs(*net(true).blob_by_name(blob)), Diffs(*net(false).blob_by_name(blob))),
        KinkTolerance())
        << blob;
  }

  // Rounding flips some ReLUs and pooling winners, each of which moves a whole gradient; the share
  // flipped is about the rounding error, so the norm grows as its root. The reference cannot round
  // as TF32 does, since that differs between cuDNN's kernels.
  double KinkTolerance() const {
    const bool tf32 = GetParam().mode == Caffe::GPU && !rounding_;
    return tf32 ? 1.5 * std::sqrt(GetParam().tolerance) : GetParam().tolerance;
  }

  void ExpectSameGradients(double tolerance) {
    for (int i = 0; i < net(true).params().size(); ++i) {
      EXPECT_LE(RelativeError(Diffs(*net(true).params()[i]), Diffs(*net(false).params()[i])),
                tolerance)
          << "parameter " << i;
    }
    EXPECT_LE(
        RelativeError(Diffs(*net(true).input_blobs()[0]), Diffs(*net(false).input_blobs()[0])),
        tolerance);
  }

  void CheckFirstLayerOfVgg(bool input_diff) {
    for (int side : {1, 7, 90}) {
      Layers layers(5, 3, side, side + 2);
      Build(layers.Convolution("a", 64).Relu().Add("loss", "TanH", "loss_weight: 1"), "",
            input_diff);
      // Then no precision rounds the sums differently, and no ReLU flips.
      OnBoth([](Solver<float>&, Net<float>& net) {
        for (const auto& parameter : net.params()) FillCoarse(parameter.get(), false);
        net.params()[0]->scale_data(1. / 8);
      });
      ForwardAndBackward();
      ExpectSameData("a");
      ExpectSameGradients(GetParam().tolerance);
    }
  }

  static Layers SmallVgg() {
    Layers layers(5, 3, 14, 11);
    layers.Convolution("a", 16).Relu().Convolution("b", 32).Relu().Pool();
    layers.Convolution("c", 16).Relu().Pool().Product("d", 70).Relu().Product("e", 9);
    return layers;
  }

  std::unique_ptr<SGDSolver<float>> solvers_[2];
  std::optional<Bf16Rounding> rounding_;
};

}  // namespace caffe
