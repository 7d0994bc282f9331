// A transformer's blocks on the fast engine, against the layers' own code.
#include <dnnl.h>

#include "engine/cpu/branch.hpp"
#include "engine/cpu/token_product_layer.hpp"
#include "tests/engine_test.hpp"

namespace caffe {
namespace {

struct BlockSettings {
  int width = 48, heads = 3, blocks = 2, frozen_blocks = 2;
  string gelu = "QUICK";
};

Layers SmallVit(int samples, int side, const BlockSettings& own = {}) {
  Layers layers(samples, 3, side, side + 2);
  const string frozen = "param { lr_mult: 0 } param { lr_mult: 0 } ";
  const auto linear = [&](const string& name, int outputs, const string& rates) {
    layers.Add(name, "InnerProduct",
               rates + "inner_product_param { axis: 2 num_output: " + std::to_string(outputs) +
                   " weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' std: 0.3 } }");
  };
  layers.Add("patches", "Convolution",
             frozen +
                 "convolution_param { kernel_size: 2 stride: 2 weight_filler { type: 'xavier' } "
                 "num_output: " +
                 std::to_string(own.width) + " }");
  layers.Add("tokens", "Tokens", frozen + "tokens_param { grid: 2 }");
  for (int block = 0; block < own.blocks; ++block) {
    const string rates = block < own.frozen_blocks ? frozen : "";
    for (const bool attends : {true, false}) {
      const string name = std::to_string(block) + (attends ? "a" : "b"), input = layers.top();
      layers.Add(name + ".norm", "LayerNorm", rates);
      linear(name + ".first", own.width * (attends ? 3 : 4), rates);
      layers.Add(name + ".middle", attends ? "Attention" : "GELU",
                 "attention_param { heads: " + std::to_string(own.heads) +
                     " } gelu_param { form: " + own.gelu + " }");
      linear(name + ".second", own.width, rates);
      layers.Add(name, "Eltwise", "bottom: '" + input + "'");
    }
  }
  layers.Add("plain", "LayerNorm", "layer_norm_param { affine: false }");
  layers.Add("summary", "TokenSummary", "");
  return layers;
}

// Each sample's features, from a lean net whose samples are numbered from `first`.
std::vector<double> VitFeatures(NetParameter::Precision precision, int first, int samples,
                                int threads) {
  auto param = Parse<NetParameter>(SmallVit(samples, 14, {192, 2}).text());
  param.set_precision(precision);
  Caffe::set_mode(Caffe::CPU);
  Caffe::set_random_seed(3);
  const bool lean = SetLeanNets(true);
  Net<float> net(param);
  SetLeanNets(lean);
  Blob<float>& input = *net.input_blobs()[0];
  for (int i = 0; i < input.count(); ++i)
    input.mutable_cpu_data()[i] = std::sin(std::pow(i + first * input.count(1), 1.5));
  const int before = omp_get_max_threads();
  omp_set_num_threads(threads);
  net.Forward();
  omp_set_num_threads(before);
  return Values(*net.output_blobs()[0]);
}

// oneDNN emulates bf16 on any processor with AVX-512.
bool LibraryHasBf16() {
  return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
}

}  // namespace

TEST_P(EngineTest, FrozenTransformerBlocks) {
  for (const auto& [samples, side, own] : std::vector<std::tuple<int, int, BlockSettings>>{
           {5, 6, {}}, {1, 16, {144, 1, 1, 1, "EXACT"}}, {2, 2, {20, 2}}}) {
    Build(SmallVit(samples, side, own), "", false);
    for (int pass = 0; pass < 2; ++pass) {  // The second sees weights that have changed.
      OnBoth([&](Solver<float>&, Net<float>& net) {
        for (const char* name : {"tokens", "0a.norm", "0b.second"}) {
          FillCoarse(net.layer_by_name(name)->blobs()[1 - pass].get(), false);
        }
        net.Forward();
      });
      ExpectSameData("summary");
    }
    for (int i = 0; i < net(true).params().size(); ++i) {  // Packing loses no weight.
      ASSERT_EQ(Values(*net(true).params()[i]), Values(*net(false).params()[i])) << i;
    }
  }
}

TEST_P(EngineTest, TransformerBlocksThatTrain) {
  Build(SmallVit(3, 18, {48, 3, 2, 1}).Product("out", 5).Add("loss", "TanH", "loss_weight: 1"),
        "iter_size: 2", false);
  OnBoth([](Solver<float>&, Net<float>& net) {
    net.layer_by_name("out")->blobs()[0]->scale_data(0.1);
    net.ClearParamDiffs();
    for (int pass = 0; pass < 2; ++pass) net.ForwardBackward();  // Gradients add up.
  });
  ExpectSameGradients(GetParam().tolerance);
  OnBoth([](Solver<float>& solver, Net<float>& net) {
    solver.Step(1);
    net.Forward();
  });
  ExpectSameData("summary");
}

TEST(TransformerTest, ASamplesFeaturesDependOnNeitherItsBatchNorTheThreads) {
  for (const auto precision : {NetParameter::FP32, NetParameter::BF16, NetParameter::INT8}) {
    const std::vector<double> all = VitFeatures(precision, 0, 9, 1);
    for (const auto [first, samples, threads] :
         {std::tuple(0, 9, 2), {2, 7, 4}, {8, 1, 3}, {4, 2, 1}}) {
      const auto own = all.begin() + first * all.size() / 9;
      EXPECT_EQ(VitFeatures(precision, first, samples, threads),
                std::vector<double>(own, own + samples * all.size() / 9));
    }
  }
}

TEST(TransformerTest, ATeamWithFewerThreadsThanWereAskedForGivesTheSame) {
  const std::vector<double> expected = VitFeatures(NetParameter::FP32, 0, 3, 4);
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  EXPECT_EQ(VitFeatures(NetParameter::FP32, 0, 3, 4), expected);
  omp_set_max_active_levels(levels);
}

TEST(TransformerTest, Int8IsRefusedWhereItWouldNotBeUsed) {
  Caffe::set_mode(Caffe::CPU);
  const auto make = [](int width) {
    Net<float>(Parse<NetParameter>("precision: INT8 " + SmallVit(1, 2, {width, 1}).text()));
  };
  EXPECT_REFUSED(make(16), "set_lean_nets");
  SetLeanNets(true);
  make(16);
  EXPECT_REFUSED(make(20), "'0a.first' cannot compute in int8");
  SetLeanNets(false);
}

TEST(TransformerTest, Int8IsCloseToFp32ButIsNotIt) {
  const double error = RelativeError(VitFeatures(NetParameter::INT8, 0, 3, 2),
                                     VitFeatures(NetParameter::FP32, 0, 3, 2));
  EXPECT_GT(error, 1e-4);
  EXPECT_LT(error, 2e-2);
}

// tools/test.sh runs this on AVX2 too, whose instruction saturates on such operands.
TEST(TransformerTest, Int8DoesNotSaturateOnTheLargestOperands) {
  constexpr int kRows = 20, kDepth = 64, kColumns = 32;
  PanelProduct product({NetParameter::INT8, kRows, kDepth, kColumns, kColumns});
  std::vector<float> weights, packed(product.packed_floats()), scratch(product.scratch_floats());
  for (int c = 0; c < kColumns; ++c) weights.resize(weights.size() + kDepth, c % 2 ? 1 : -1);
  product.Pack({weights.data(), 1, kDepth}, packed.data());
  const std::vector<uint8_t> left(kRows * kDepth, 255);
  const std::vector<Quantum> quanta(kRows, {0, 1.f / 255});
  TokenLoops().finish(product.Multiply(left.data(), quanta.data(), 0, scratch.data()));
  for (int i = 0; i < kRows * kColumns; ++i) ASSERT_NEAR(scratch[i], i % 2 ? kDepth : -kDepth, 0.6);
}

TEST(TransformerTest, Bf16ProductsAreCloseToFp32) {
  if (!LibraryHasBf16()) GTEST_SKIP() << "this processor has no AVX-512";
  Caffe::set_mode(Caffe::CPU);
  std::vector<std::vector<double>> results[2];
  for (const bool narrow : {false, true}) {
    const auto precision = narrow ? NetParameter::BF16 : NetParameter::FP32;
    Caffe::set_random_seed(1);
    TokenProductLayer layer(
        Parse<LayerParameter>(
            "inner_product_param { axis: 2 num_output: 240 weight_filler { type: 'xavier' } }"),
        precision);
    Blob<float> in(std::vector<int>{3, 7, 80}), out;
    layer.SetUp({&in}, {&out});
    FillUniform(-1, 1, &in);
    layer.Forward({&in}, {&out});
    std::copy_n(out.cpu_data(), out.count(), out.mutable_cpu_diff());
    layer.Backward({&out}, {true}, {&in});
    results[narrow] = {Values(out), Diffs(in), Diffs(*layer.blobs()[0])};
    for (const int heads : {0, 5}) {
      const Branch::Linear linear{layer.blobs()[0]->cpu_data(), in.cpu_data()};
      const Branch branch({precision, 7, 80, 80, heads, Gelu::kQuick}, linear, linear);
      Blob<float> sum(in.shape());
      branch.Forward(3, {nullptr, nullptr, 1e-5}, in.cpu_data(), sum.cpu_data(),
                     sum.mutable_cpu_data());
      results[narrow].push_back(Values(sum));
    }
  }
  for (int i = 0; i < results[0].size(); ++i) {
    EXPECT_GT(RelativeError(results[1][i], results[0][i]), 1e-4) << i;
    EXPECT_LT(RelativeError(results[1][i], results[0][i]), 1e-2) << i;
  }
}

}  // namespace caffe
