// The fast engine against Caffe's own CPU code.
#include <omp.h>

#include "tests/engine_test.hpp"

namespace caffe {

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
    if (followers && !lean()) ExpectSameDiff("a");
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
      layers.Convolution("a", channels).Convolution("b", 272, "kernel_size: 1");
      Build(layers.Convolution("c", 48, "kernel_size: 3 stride: 2").Product("d", 13));
      // Keeps every ReLU open, so that none can flip.
      OnBoth([](Solver<float>&, Net<float>& net) {
        caffe_set(net.params()[1]->count(), 12.f, net.params()[1]->mutable_cpu_data());
      });
      ForwardAndBackward();
      ExpectSameData("c");
      ExpectSameData("d");
      ExpectSameGradients(GetParam().tolerance);
    }
  }
  omp_set_num_threads(usual_threads);
}

// Without the input's diff, bf16 runs only kernels of our own.
TEST_P(EngineTest, FirstLayerOfVgg) { CheckFirstLayerOfVgg(false); }
TEST_P(EngineTest, FirstLayerOfVggWithInputDiff) { CheckFirstLayerOfVgg(true); }

TEST_P(EngineTest, LayersOfResidualNets) {
  const string pools[] = {"kernel_size: 3 stride: 2",
                          "kernel_size: 3 stride: 2 pad: 1",
                          "kernel_h: 2 kernel_w: 5 stride: 3 pad: 1",
                          "global_pooling: true",
                          "pool: AVE kernel_size: 3 stride: 2 pad: 1",
                          "pool: AVE kernel_size: 2 stride: 2",
                          "pool: AVE kernel_size: 2 stride: 2 round_mode: FLOOR",
                          "pool: AVE global_pooling: true"};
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
  for (const char* blob : {"pool_c", "d", "e"}) ExpectSameData(blob), ExpectSameDiff(blob);
  if (lean()) {
    Caffe::set_mode(GetParam().mode);
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_REFUSED(net(true).blob_by_name("b")->cpu_data(), "a lean net does not keep");
    }
    EXPECT_REFUSED(net(true).BackwardFromTo(5, 5), "cannot start or end there");
    EXPECT_REFUSED(net(true).Backward(), "needs a forward pass before it");
    return;
  }
  OnBoth([](Solver<float>&, Net<float>& net) {
    net.Backward();
    FillCoarse(net.blob_by_name("b").get(), true);
    net.BackwardFromTo(3, 2);  // Inside what a lean net would fuse.
  });
  ExpectSameGradients(KinkTolerance());
  for (const string& blob : net(true).blob_names()) ExpectSameData(blob), ExpectSameDiff(blob);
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
    Caffe::set_mode(GetParam().mode);
    solvers_[true]->Step(5);
    result = Values(*net(true).params()[0]);
  }
  EXPECT_EQ(results[0], results[1]);
}

INSTANTIATE_TEST_SUITE_P(
    Engines, EngineTest,
    testing::Values(EngineCase{"Cpu", Caffe::CPU, NetParameter::FP32, 1e-4},
                    EngineCase{"CpuLean", Caffe::CPU, NetParameter::FP32, 1e-4, true},
                    EngineCase{"CpuBf16", Caffe::CPU, NetParameter::BF16, 2e-2},
                    EngineCase{"CpuBf16Lean", Caffe::CPU, NetParameter::BF16, 2e-2, true},
                    EngineCase{"GpuTf32", Caffe::GPU, NetParameter::FP32, 3e-3},
                    EngineCase{"GpuTf32Lean", Caffe::GPU, NetParameter::FP32, 3e-3, true},
                    EngineCase{"GpuBf16", Caffe::GPU, NetParameter::BF16, 2e-2},
                    EngineCase{"GpuBf16Lean", Caffe::GPU, NetParameter::BF16, 2e-2, true}),
    [](const auto& info) { return info.param.name; });

}  // namespace caffe
