// The patterns of residual nets, on random shapes, against Caffe's own CPU code.
#include <map>

#include "tests/engine_test.hpp"

namespace caffe {
namespace {

enum class Norm { kNone, kFrozen, kOfBatch };

// Like a ResNet's block or CLIP's, after a convolution that puts it on the engine.
Layers ResidualBlock(int trial, Norm norm, rng_t* random) {
  const auto pick = [&](std::vector<int> choices) {
    return choices[RandomBelow(choices.size(), random)];
  };
  const int width = pick({16, 32, 48}), outputs = pick({16, 64, 80});
  const bool bottleneck = trial % 2, strides = trial % 3 == 1, averages = trial % 3 == 2;
  Layers layers(pick({2, 3, 5}), 3, pick({6, 8, 9}), pick({4, 7, 10}));
  const auto unit = [&](const string& name, int channels, int kernel, bool strided) -> Layers& {
    layers.Convolution(name, channels,
                       "kernel_size: " + std::to_string(kernel) +
                           " pad: " + std::to_string(kernel / 2) + (strided ? " stride: 2" : "") +
                           (norm == Norm::kOfBatch ? " bias_term: false" : ""));
    if (norm == Norm::kNone) return layers;
    const string stored = norm == Norm::kFrozen ? "true" : "false";
    layers.InPlace("norm_", "BatchNorm", "batch_norm_param { use_global_stats: " + stored + " }");
    const string scale =
        "scale_param { filler { type: 'uniform' min: 0.5 max: 1.5 }"
        " bias_term: true bias_filler { type: 'gaussian' std: 0.3 } }";
    return trial % 4 ? layers.InPlace("scale_", "Scale", scale)
                     : layers.Add(name + "_scaled", "Scale", scale);
  };
  const string average = "pooling_param { pool: AVE kernel_size: 2 stride: 2 round_mode: FLOOR }";
  const string stem = unit("stem", outputs, 3, false).Relu().top();
  if (averages) layers.Add("shortcut_pool", "Pooling", average);
  if (averages || strides) unit("shortcut", outputs, 1, strides);
  const string shortcut = layers.top();
  layers.From(stem);
  if (bottleneck) unit("narrow", width, 1, false).Relu();
  unit("middle", width, 3, strides).Relu();
  if (averages) layers.Add("middle_pool", "Pooling", average);
  unit("wide", outputs, bottleneck ? 1 : 3, false);
  layers.Add("sum", "Eltwise", "bottom: '" + shortcut + "'").Relu();
  return std::move(layers.Add("out", "Pooling", average));
}

void DrawStatistics(Net<float>* net) {
  Caffe::set_random_seed(7);
  for (const auto& layer : net->layers()) {
    if (layer->type() != string("BatchNorm")) continue;
    FillUniform(-1, 1, layer->blobs()[0].get());
    FillUniform(1, 4, layer->blobs()[1].get());
    Assign({2}, layer->blobs()[2].get());
  }
}

// Checks each ReLU's output in Caffe's net against the engine's, and then replaces it with that.
// Otherwise rounding would flip a few, each of which moves a small net's whole gradient.
class SameRelus {
 public:
  SameRelus(Net<float>* fast, Net<float>* reference, double tolerance)
      : record_([=](int layer) {
          const Blob<float>& top = *fast->top_vecs()[layer][0];
          // One that is pooled at once has no output yet.
          if (fast->layers()[layer]->type() != string("ReLU")) return;
          if (top.data()->shadow() || top.data()->head() != SyncedMemory::UNINITIALIZED)
            outputs_[layer] = Values(top);
        }),
        replace_([=](int layer) {
          if (!outputs_.count(layer)) return;
          Blob<float>* top = reference->top_vecs()[layer][0];
          EXPECT_LE(RelativeError(outputs_[layer], Values(*top)), tolerance) << layer;
          Assign(outputs_[layer], top);
        }) {
    fast->add_after_forward(&record_);
    reference->add_after_forward(&replace_);
  }

 private:
  std::map<int, std::vector<double>> outputs_;
  LayerHook record_, replace_;
};

}  // namespace

TEST_P(EngineTest, ResidualBlocksForward) {
  rng_t random(5);
  for (int trial = 0; trial < 12; ++trial) {
    for (Norm norm : {Norm::kNone, Norm::kFrozen, Norm::kOfBatch}) {
      const Layers layers = ResidualBlock(trial, norm, &random);
      SCOPED_TRACE(layers.text());
      Build(layers, "", false);
      OnBoth([](Solver<float>&, Net<float>& net) {
        net.Forward();
        DrawStatistics(&net);  // After the weights were folded once.
        net.Forward();
      });
      ExpectSameData("out");
      for (int i = 0; !lean() && i < net(true).blobs().size(); ++i)
        ExpectSameData(net(true).blob_names()[i]);
    }
  }
}

TEST_P(EngineTest, ResidualBlocksBackward) {
  rng_t random(6);
  for (int trial = 0; trial < 12; ++trial) {
    for (Norm norm : {Norm::kNone, Norm::kFrozen, Norm::kOfBatch}) {
      const Layers layers = ResidualBlock(trial, norm, &random);
      SCOPED_TRACE(layers.text());
      Build(layers);
      const SameRelus same(&net(true), &net(false), GetParam().tolerance);
      OnBoth([](Solver<float>&, Net<float>& net) { DrawStatistics(&net); });
      ForwardAndBackward();
      ExpectSameData("out");
      ExpectSameGradients(GetParam().tolerance);
      for (int i = 0; i < net(true).params().size(); ++i) {
        ExpectClose(Values(*net(true).params()[i]), Values(*net(false).params()[i]),
                    GetParam().tolerance);
      }
      for (int i = 0; !lean() && i < net(true).blobs().size(); ++i) {
        ExpectSameData(net(true).blob_names()[i]);
        ExpectSameDiff(net(true).blob_names()[i]);
      }
    }
  }
}

TEST_P(EngineTest, PatternsBetweenCaffesOwnLayersRunAgain) {
  for (const string settings : {"", "display: 1 debug_info: true"}) {
    if (!settings.empty() && GetParam().precision == NetParameter::BF16) continue;
    Layers layers(4, 16, 6, 6);
    layers.Convolution("grouped", 16, "kernel_size: 3 group: 2 bias_term: false");
    layers.InPlace("first_", "BatchNorm", "")
        .Convolution("a", 16, "kernel_size: 1 bias_term: false");
    layers.InPlace("second_", "BatchNorm", "").Product("b", 5);
    Build(layers.Add("loss", "TanH", "loss_weight: 1"), settings);
    OnBoth([](Solver<float>& solver, Net<float>&) { solver.Step(3); });
    ExpectSameData("b");
  }
}

TEST_P(EngineTest, ABackwardPassAfterAReshapeIsRefused) {
  Build(Layers(8, 16, 6, 6).Convolution("a", 16));
  Caffe::set_mode(GetParam().mode);
  net(true).Forward();
  net(true).input_blobs()[0]->Reshape(2, 16, 6, 6);
  net(true).Reshape();
  EXPECT_REFUSED(net(true).Backward(), "was reshaped");
}

TEST_P(EngineTest, ABlobThatSilenceReadsIsKept) {
  Layers layers(2, 16, 6, 6);
  layers.Convolution("a", 16).Relu().Pool().Convolution("b", 16);
  Build(layers.From("pool_a").Add("c", "TanH", "} layer { name: 's' type: 'Silence' bottom: 'a'"),
        "", false);
  OnBoth([](Solver<float>&, Net<float>& net) { net.Forward(); });
  for (const char* blob : {"a", "b", "c"}) ExpectSameData(blob);
}

}  // namespace caffe
