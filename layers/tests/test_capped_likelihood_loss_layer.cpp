#include "caffe/test/test_gradient_check_util.hpp"
#include "forest/capped_likelihood_loss_layer.hpp"
#include "tests/forest_net.hpp"

namespace caffe {

const std::string kObjectives[] = {"objective: FOREST_LIKELIHOOD", "objective: TREE_LIKELIHOOD",
                                   "objective: SQUARED_ERROR"};

template <typename Device>
using CappedLossTest = DeviceTest<Device>;
TYPED_TEST_SUITE(CappedLossTest, Devices);

TYPED_TEST(CappedLossTest, Gradient) {
  using Dtype = typename TypeParam::Dtype;
  for (const std::string& objective : kObjectives) {
    CappedLikelihoodLossLayer<Dtype> layer(Parse<LayerParameter>(
        "phase: TEST capped_likelihood_param { epsilon: 1e-9 " + objective + "}"));
    Blob<Dtype> routing({4, 2, 4}), leaves({2, 2, 4}), label({4}), weight({4}), loss;
    FillUniform(-3, -1, &routing);
    FillUniform(1, 3, &leaves);
    Assign({1, 2.5, 40 /* capped */, 3}, &label);
    Assign({1, 0.3, 1, 0}, &weight);
    // The kink at 0 makes the checker pass over the layer's own blob, which has no gradient.
    GradientChecker<Dtype> checker(1e-2, 1e-3, 1701, 0, 1e-6);
    checker.CheckGradientExhaustive(&layer, {&routing, &leaves, &label, &weight}, {&loss}, 0);
  }
}

TYPED_TEST(CappedLossTest, ObjectivesOnAForestWorkedByHand) {
  // Two stumps, each half and half: N(0,1) with N(2,1), and N(1,1) twice. The labels are 1 and 3.
  const auto normal = [](double error) {
    return std::exp(-error * error / 2) / std::sqrt(2 * M_PI);
  };
  const double p[2][2] = {{normal(1), normal(0)}, {(normal(3) + normal(1)) / 2, normal(2)}};
  const double expected[] = {
      -(std::log((p[0][0] + p[0][1]) / 2) + 0.5 * std::log((p[1][0] + p[1][1]) / 2)) / 2,
      -(std::log(p[0][0] * p[0][1]) + 0.5 * std::log(p[1][0] * p[1][1])) / 4, 0.5 * 2 / 2};
  for (int i = 0; i < 3; ++i) {
    ForestNet<typename TypeParam::Dtype> net({2, 1, 2, 2}, kObjectives[i]);
    Assign({0, 0}, net.blob("features"));
    Assign({1, 3}, net.blob("label"));
    Assign({1, 0.5}, net.blob("weight"));
    Assign({0, 2, 1, 1, 1, 1, 1, 1}, net.leaves());
    EXPECT_NEAR(net.ForwardBackward(), expected[i], 1e-6);
  }
}

TYPED_TEST(CappedLossTest, ExtremeInputsStayFinite) {
  for (const std::string& objective : kObjectives) {
    ForestNet<typename TypeParam::Dtype> net({4, 31, 5, 6}, objective + " leaf_update_batches: 1");
    auto* features = net.blob("features")->mutable_cpu_data();
    for (int i = 0; i < 4 * 31; ++i) features[i] = (features[i] > 0 ? 1 : -1) * (i < 62 ? 80 : 1e4);
    Assign({-1e6, 1e6, 0, 35}, net.blob("label"));
    for (int step = 0; step < 3; ++step) {
      net.ForwardBackward();
      for (const auto& blob : net.blobs()) {
        for (double value : Values(*blob)) ASSERT_TRUE(std::isfinite(value));
      }
      for (double value : Diffs(*net.blob("features"))) ASSERT_TRUE(std::isfinite(value));
    }
  }
}

TYPED_TEST(CappedLossTest, CapDoesNotHideNan) {
  ForestNet<typename TypeParam::Dtype> net({1, 1, 1, 2}, "epsilon: 0.01");
  Assign({NAN}, net.blob("features"));
  EXPECT_TRUE(std::isnan(net.ForwardBackward()));
}

TYPED_TEST(CappedLossTest, LeafUpdateNeverLowersATreesLikelihood) {
  using Dtype = typename TypeParam::Dtype;
  for (int seed = 0; seed < 10; ++seed) {
    Caffe::set_random_seed(seed);
    // With one tree, the loss is that tree's weighted negative log-likelihood.
    ForestNet<Dtype> net({20 + 30 * seed, 40, 1, 2 + seed % 5},
                         "leaf_update_batches: 1 leaf_update_iterations: 1");
    Dtype* label = net.blob("label")->mutable_cpu_data();
    std::transform(label, label + 20 + 30 * seed, label,
                   [](Dtype y) { return std::round(y / 9) * 9; });
    const double first = net.ForwardBackward();
    double previous = first;
    for (int iteration = 0; iteration < 40; ++iteration) {
      const double loss = net.ForwardBackward();
      ASSERT_LE(loss, previous + (sizeof(Dtype) == 8 ? 1e-12 : 1e-5));
      previous = loss;
    }
    EXPECT_LT(previous, first);
  }
}

TEST(LeafUpdateTest, VectorsAgreeWithTheReference) {
  USE_MODE_OR_SKIP(Caffe::CPU);
  const ForestSize sizes[] = {{1, 3, 1, 2}, {37, 20, 3, 4}, {400, 128, 5, 6}};
  // With all labels distinct; in whole years; and routed so firmly that many are out of reach.
  for (int trial = 0; trial < 9; ++trial) {
    const ForestSize size = sizes[trial % 3];
    ForestNet<double> reference(size, "leaf_update_batches: 1");
    ForestNet<float> net(size, "leaf_update_batches: 1");
    Blob<double>* label = reference.blob("label");
    for (int i = 0; i < label->count() && trial >= 3; ++i) {
      label->mutable_cpu_data()[i] = std::round(label->cpu_data()[i]);
    }
    if (trial >= 6) {
      reference.blob("features")->scale_data(40);
      Blob<double>* leaves = reference.leaves();
      std::fill_n(leaves->mutable_cpu_data() + leaves->count(1), leaves->count(1), 2);
    }
    for (const char* name : {"features", "label", "weight"}) {
      Assign(Values(*reference.blob(name)), net.blob(name));
    }
    Assign(Values(*reference.index()), net.index());
    Assign(Values(*reference.leaves()), net.leaves());
    reference.Forward();
    net.Forward();
    ExpectClose(Values(*net.leaves()), Values(*reference.leaves()), 1e-3);
  }
}

TYPED_TEST(CappedLossTest, LeafUpdateHonoursWeightsCapAndFloor) {
  ForestNet<typename TypeParam::Dtype> net({4, 1, 1, 2}, "leaf_update_batches: 2 epsilon: 1e-6");
  Assign({200, 200, 200, 200}, net.blob("features"));  // The right leaf gets no mass.
  Assign({10, 12, 11, 47}, net.blob("label"));         // Their variance is 243.5; 47 is capped.
  Assign({1, 0.25, 0, 1}, net.blob("weight"));
  Assign({11, 30, 4, 9}, net.leaves());
  net.Forward();
  ExpectClose(Values(*net.leaves()), {11, 30, 4, 9}, 0);
  net.Forward();
  ExpectClose(Values(*net.leaves()), {10.4, 30, 2.435, 9}, 1e-6);
}

TYPED_TEST(CappedLossTest, ChildrenDoNotDragAnAdultLeafDown) {
  // The adult leaf takes about a thousandth of these children's mass.
  for (const auto& [setting, adult] : {std::pair("", 40.0), std::pair("min_leaf_mass: 0", 8.0)}) {
    ForestNet<typename TypeParam::Dtype> net(
        {2, 1, 1, 2}, std::string("leaf_update_batches: 1 leaf_update_iterations: 1 ") + setting);
    Assign({3, 3}, net.blob("features"));
    Assign({8, 8}, net.blob("label"));
    Assign({1, 1}, net.blob("weight"));
    Assign({6, 40, 9, 225}, net.leaves());
    net.Forward();
    const std::vector<double> leaves = Values(*net.leaves());
    ExpectClose({leaves[0], leaves[1]}, {8, adult}, 1e-5);
  }
}

TYPED_TEST(CappedLossTest, LogEpsilonCapsWhereDensitiesUnderflow) {
  ForestNet<typename TypeParam::Dtype> net({2, 1, 1, 2}, "log_epsilon: -2000");
  Assign({50, 100}, net.blob("label"));  // ln p is -1250 and -5000, less ln sqrt(2 pi).
  Assign({1, 1}, net.blob("weight"));
  Assign({1e-9, 0, 1, 1}, net.leaves());  // Not as created, so they stay.
  EXPECT_NEAR(net.ForwardBackward(), (1250 + std::log(2 * M_PI) / 2) / 2, 1e-2);
}

TYPED_TEST(CappedLossTest, NewLeavesFollowTheLabelsScale) {
  for (double scale : {1e-3, 1.0, 1e4}) {
    ForestNet<typename TypeParam::Dtype> net({5, 1, 1, 2}, "");
    Assign({0, 0, 1, 1}, net.leaves());
    Assign({-2 * scale, -scale, 0, scale, 2 * scale}, net.blob("label"));
    net.Forward();
    const std::vector<double> leaves = Values(*net.leaves());
    ExpectClose({leaves[0] / scale, leaves[1] / scale, leaves[2] / scale / scale}, {-1, 1, 2},
                1e-6);
  }
}

TYPED_TEST(CappedLossTest, SolverMovesNeitherLeavesNorIndices) {
  using Dtype = typename TypeParam::Dtype;
  for (const std::string type : {"SGD", "Nesterov", "Adam"}) {
    auto param = Parse<SolverParameter>(
        "type: '" + type + "' base_lr: 0.5 lr_policy: 'fixed' momentum: 0.9 weight_decay: 0.5 " +
        "net_param {" + ForestPrototxt({4, 8, 2, 3}, "leaf_update_batches: 0") + "}");
    param.mutable_net_param()->mutable_layer(1)->add_param()->set_lr_mult(3);
    const std::unique_ptr<Solver<Dtype>> solver(SolverRegistry<Dtype>::CreateSolver(param));
    FillUniform(0, 70, solver->net()->blob_by_name("label").get());
    FillUniform(0.5, 1, solver->net()->blob_by_name("weight").get());
    solver->net()->Forward();
    std::vector<std::vector<double>> before, after;
    for (const auto& blob : solver->net()->params()) before.push_back(Values(*blob));
    solver->Step(3);
    for (const auto& blob : solver->net()->params()) after.push_back(Values(*blob));
    EXPECT_EQ(before.size(), 3);
    EXPECT_EQ(before, after);
  }
}

}  // namespace caffe
