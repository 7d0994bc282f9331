// The fast engine against Caffe's own CPU code.
#include <omp.h>

#include <optional>
#include <sstream>

#include "caffe/sgd_solvers.hpp"
#include "support/random.hpp"
#include "tests/bf16_rounding.hpp"

namespace caffe {

struct EngineCase {
  const char* name;
  Caffe::Brew mode;
  NetParameter::Precision precision;
  double tolerance;  // In relative norm.
};

double RelativeError(const std::vector<double>& found, const std::vector<double>& expected) {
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
  Layers& Relu() {
    text_ << "layer { name: 'relu_" << top_ << "' type: 'ReLU' bottom: '" << top_ << "' top: '"
          << top_ << "' }";
    return *this;
  }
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
  void SetUp() override { USE_MODE_OR_SKIP(GetParam().mode); }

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
    if (GetParam().precision == NetParameter::BF16) rounding_.emplace(&net(false));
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
    for (bool fast : {false, true}) {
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

TEST_P(EngineTest, ConvolutionsOfRandomShapes) {
  rng_t random(3);
  const auto pick = [&](std::vector<int> choices) {
    return choices[RandomBelow(choices.size(), &random)];
  };
  for (int trial = 0; trial < 24; ++trial) {
    Layers layers(pick({1, 2, 3, 7}), pick({1, 3, 8, 16, 48, 80}), pick({5, 8, 13, 22}),
                  pick({5, 6, 16, 19}));
    const string others[] = {"kernel_size: 1", "kernel_size: 5 pad: 2 stride: 2", "kernel_size: 3",
                             "kernel_size: 3 pad: 1 bias_term: false"};
    layers.Convolution("a", pick({5, 8, 16, 32, 64, 96}),
                       trial % 3 ? "kernel_size: 3 pad: 1" : others[trial / 3 % 4]);
    const int followers = RandomBelow(4, &random);
    if (followers & 1) layers.Relu();
    if (followers & 2) layers.Pool();
    SCOPED_TRACE(layers.text());
    Build(layers);
    ForwardAndBackward();
    ExpectSameData(followers & 2 ? "pool_a" : "a");
    ExpectSameGradients(followers ? KinkTolerance() : GetParam().tolerance);
    if (followers == 1) {
      EXPECT_LE(
          RelativeError(Diffs(*net(true).output_blobs()[0]), Diffs(*net(false).output_blobs()[0])),
          KinkTolerance());
    }
  }
}

// Large enough for several batches of tiles, both ways of sharing them, and several strips.
TEST_P(EngineTest, LargeLayersOnAnyNumberOfThreads) {
  const int usual_threads = omp_get_max_threads();
  for (int threads : {1, 2, 5}) {
    omp_set_num_threads(threads);
    for (const auto& [channels, side] : {std::pair(32, 50), std::pair(256, 41)}) {
      Layers layers(2, channels, side, side);
      layers.Convolution("first", channels).Relu();  // So that its diff can overwrite it.
      Build(layers.Convolution("a", channels).Product("b", 13));
      // Keeps every ReLU open, so that none can flip.
      OnBoth([](Solver<float>&, Net<float>& net) {
        caffe_set(net.params()[1]->count(), 12.f, net.params()[1]->mutable_cpu_data());
      });
      ForwardAndBackward();
      ExpectSameData("a");
      ExpectSameData("b");
      ExpectSameGradients(GetParam().tolerance);
    }
  }
  omp_set_num_threads(usual_threads);
}

// Without the input's diff, bf16 runs only kernels of our own.
TEST_P(EngineTest, FirstLayerOfVgg) { CheckFirstLayerOfVgg(false); }
TEST_P(EngineTest, FirstLayerOfVggWithInputDiff) { CheckFirstLayerOfVgg(true); }

TEST_P(EngineTest, LayersOfResidualNets) {
  const string pools[] = {"kernel_size: 3 stride: 2", "kernel_size: 3 stride: 2 pad: 1",
                          "kernel_h: 2 kernel_w: 5 stride: 3 pad: 1", "global_pooling: true"};
  for (const string& pool : pools) {
    for (const string statistics : {"false", "true"}) {
      Layers layers(3, 20, 19, 22);
      layers.Convolution("a", 48, "kernel_size: 7 pad: 3 stride: 2 bias_term: false");
      layers.Add("b", "BatchNorm", "batch_norm_param { use_global_stats: " + statistics + " }");
      Build(layers.Relu().Add("c", "Pooling", "pooling_param { " + pool + " }"));
      OnBoth([](Solver<float>&, Net<float>& net) {
        for (int i = 1; i < 4; ++i)
          caffe_set<float>(net.params()[i]->count(), i, net.params()[i]->mutable_cpu_data());
      });
      ForwardAndBackward();
      ExpectSameData("c");
      ExpectSameGradients(KinkTolerance());
      for (int i = 1; i < 4; ++i) {
        ExpectClose(Values(*net(true).params()[i]), Values(*net(false).params()[i]),
                    GetParam().tolerance);
      }
    }
  }
}

TEST_P(EngineTest, ProductsOfRandomShapes) {
  rng_t random(4);
  for (int trial = 0; trial < 12; ++trial) {
    Layers layers(1 + RandomBelow(70, &random), 1 + RandomBelow(200, &random), 4, 1 + trial % 4);
    layers.Product("a", 1 + RandomBelow(150, &random)).Add("loss", "TanH", "loss_weight: 1");
    SCOPED_TRACE(layers.text());
    Build(layers);
    OnBoth([](Solver<float>& solver, Net<float>&) { solver.Step(2); });
    ExpectSameData("a");
    ExpectSameGradients(GetParam().tolerance);
  }
}

TEST_P(EngineTest, GradientsAccumulateAndEveryBlobIsRightOrRefused) {
  Build(SmallVgg());
  ForwardAndBackward();
  ForwardAndBackward();
  ExpectSameGradients(KinkTolerance());
  for (const char* blob : {"pool_b", "pool_c", "d", "e"}) {
    ExpectSameData(blob);
    EXPECT_LE(
        RelativeError(Diffs(*net(true).blob_by_name(blob)), Diffs(*net(false).blob_by_name(blob))),
        KinkTolerance())
        << blob;
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_REFUSED(net(true).blob_by_name("b")->cpu_data(), "stop the forward pass at 'relu_b'");
  }
  EXPECT_REFUSED(net(true).blob_by_name("a")->cpu_diff(), "does not keep the diff of blob 'a'");
  EXPECT_REFUSED(net(true).BackwardFromTo(5, 5), "cannot start or end there");
  if (GetParam().mode == Caffe::CPU) {
    EXPECT_REFUSED(net(true).blob_by_name("a")->cpu_data(), "overwrites blob 'a'");
    EXPECT_REFUSED(net(true).Backward(), "overwrites blob 'a'");
    net(true).Forward();
  }
  ExpectSameData("a");
}

TEST_P(EngineTest, PartialPassesAndEditsActAsInCaffe) {
  Build(SmallVgg());
  OnBoth([](Solver<float>&, Net<float>& net) {
    net.Forward();
    net.ForwardTo(3);
  });
  ExpectSameData("b");  // Before its ReLU.
  OnBoth([](Solver<float>&, Net<float>& net) {
    FillCoarse(net.blob_by_name("b").get(), false);
    for (const auto& parameter : net.params()) parameter->scale_data(-1.25);
    net.ForwardFrom(4);
  });
  ExpectSameData("e");
  OnBoth([](Solver<float>&, Net<float>& net) {
    net.input_blobs()[0]->Reshape(9, 3, 13, 12);
    FillCoarse(net.input_blobs()[0], false);
    net.Forward();
  });
  ExpectSameData("e");
}

TEST_P(EngineTest, SolverTakesTheSameSteps) {
  for (const char* settings :
       {"", "iter_size: 2", "clip_gradients: 1", "regularization_type: 'L1'"}) {
    SCOPED_TRACE(settings);
    Layers layers = SmallVgg();
    layers.Product("f", 12, "param { lr_mult: 2 decay_mult: 0 } param { lr_mult: 0 }");
    Build(layers.Add("loss", "TanH", "loss_weight: 0.1"), settings);
    std::vector<std::vector<double>> moves[2];
    for (int step = 0; step < 4; ++step) {
      // Weights that differ in the least would round apart, and then other ReLUs would open.
      for (int i = 0; rounding_ && i < net(true).params().size(); ++i) {
        Assign(Values(*net(true).params()[i]), net(false).params()[i].get());
      }
      OnBoth([&](Solver<float>& solver, Net<float>& net) {
        auto& moved = moves[&solver == solvers_[true].get()];
        moved.resize(net.params().size());
        const auto add_values = [&](double sign) {
          for (int i = 0; i < moved.size(); ++i) {
            const std::vector<double> values = Values(*net.params()[i]);
            moved[i].resize(values.size());
            for (int j = 0; j < values.size(); ++j) moved[i][j] += sign * values[j];
          }
        };
        add_values(-1);
        solver.Step(1);
        add_values(1);
      });
    }
    for (int i = 0; i < moves[0].size(); ++i) {
      EXPECT_LE(RelativeError(moves[true][i], moves[false][i]), std::max(KinkTolerance(), 1e-3))
          << i;
    }
    ExpectSameData("loss");
  }
}

TEST_P(EngineTest, RepeatsExactly) {
  std::vector<double> results[2];
  for (auto& result : results) {
    Build(SmallVgg().Add("loss", "TanH", "loss_weight: 1"));
    solvers_[true]->Step(5);
    result = Values(*net(true).params()[0]);
  }
  EXPECT_EQ(results[0], results[1]);
}

INSTANTIATE_TEST_SUITE_P(
    Engines, EngineTest,
    testing::Values(EngineCase{"Cpu", Caffe::CPU, NetParameter::FP32, 1e-4},
                    EngineCase{"GpuTf32", Caffe::GPU, NetParameter::FP32, 3e-3},
                    EngineCase{"GpuBf16", Caffe::GPU, NetParameter::BF16, 2e-2}),
    [](const auto& info) { return info.param.name; });

}  // namespace caffe
