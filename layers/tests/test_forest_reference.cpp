// The forest layers against float64 results that were computed without them.
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <fstream>
#include <iomanip>

#include "tests/forest_net.hpp"

namespace caffe {

class Json {
 public:
  explicit Json(const google::protobuf::Value& value) : value_(value) {}
  Json operator[](const char* key) const { return Json(value_.struct_value().fields().at(key)); }
  double number() const { return value_.number_value(); }
  std::vector<double> flat() const {
    if (!value_.has_list_value()) return {number()};
    std::vector<double> numbers;
    for (const auto& item : value_.list_value().values()) {
      for (double number : Json(item).flat()) numbers.push_back(number);
    }
    return numbers;
  }

 private:
  const google::protobuf::Value& value_;
};

template <typename Device>
class ForestReferenceTest : public DeviceTest<Device> {
 protected:
  using Dtype = typename Device::Dtype;
  static constexpr double kTolerance = sizeof(Dtype) == 8 ? 1e-9 : 1e-4;

  void SetUp() override {
    const char* folder = std::getenv("SPDRF_TEST_DATA");
    if (!folder) GTEST_SKIP() << "SPDRF_TEST_DATA is not set";
    std::ostringstream text;
    text << std::ifstream(std::string(folder) + "/forest_reference.json").rdbuf();
    ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(text.str(), &file_).ok());
    DeviceTest<Device>::SetUp();
  }

  std::vector<Json> Cases() const { return {Json(file_)["small"], Json(file_)["paper_size"]}; }

  static std::vector<double> LeavesOf(const Json& json) {
    std::vector<double> leaves = json["leaf_mean"].flat();
    for (double variance : json["leaf_variance"].flat()) leaves.push_back(variance);
    return leaves;
  }

  static std::unique_ptr<ForestNet<Dtype>> Run(const Json& json, const std::string& settings) {
    const int samples = json["label"].flat().size();
    const ForestSize size{samples, int(json["features"].flat().size() / samples),
                          int(json["trees"].number()), int(json["depth"].number())};
    auto net = std::make_unique<ForestNet<Dtype>>(size, settings);
    for (const char* name : {"features", "label", "weight"}) {
      Assign(json[name].flat(), net->blob(name));
    }
    Assign(json["feature_index"].flat(), net->index());
    Assign(LeavesOf(json), net->leaves());
    net->ForwardBackward();
    return net;
  }

  google::protobuf::Value file_;
};
TYPED_TEST_SUITE(ForestReferenceTest, Devices);

TYPED_TEST(ForestReferenceTest, RoutingAndPrediction) {
  for (const Json& json : this->Cases()) {
    const auto net = this->Run(json, "");
    std::vector<double> reach = Values(*net->blob("routing"));
    for (double& value : reach) value = std::exp(value);
    ExpectClose(reach, json["expected"]["leaf_probability"].flat(), this->kTolerance);
    for (const char* name : {"mean", "variance", "entropy", "log_likelihood"}) {
      ExpectClose(Values(*net->blob(name)), json["expected"][name].flat(), this->kTolerance);
    }
  }
}

TYPED_TEST(ForestReferenceTest, LossAndGradient) {
  for (const Json& json : this->Cases()) {
    for (const char* cap : {"uncapped", "capped"}) {
      const Json expected = json["expected"][cap];
      std::ostringstream settings;
      settings << std::setprecision(17) << "epsilon: " << expected["epsilon"].number();
      const auto net = this->Run(json, settings.str());
      ExpectClose(Values(*net->blob("loss")), expected["loss"].flat(), this->kTolerance);
      ExpectClose(Diffs(*net->blob("features")), expected["feature_gradient"].flat(),
                  this->kTolerance / 100);  // The gradients are of this size.
    }
  }
}

TYPED_TEST(ForestReferenceTest, LeafUpdate) {
  for (const Json& json : this->Cases()) {
    const auto net = this->Run(
        json,
        "leaf_update_batches: 1 leaf_update_iterations: 1 min_std_share: 1e-9 min_leaf_mass: 0");
    ExpectClose(Values(*net->leaves()), this->LeavesOf(json["expected"]["one_leaf_update"]),
                this->kTolerance);
  }
}

}  // namespace caffe
