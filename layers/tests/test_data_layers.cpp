#include <hdf5_hl.h>

#include <filesystem>
#include <numeric>
#include <set>

#include "tests/support.hpp"

namespace caffe {

// Ten 4 x 4 faces whose pixels name their place, with label 0.5 + row; and two views of each as
// features.
template <typename Device>
class DataLayerTest : public DeviceTest<Device> {
 protected:
  using Dtype = typename Device::Dtype;

  DataLayerTest() {
    MakeTempDir(&folder_);
    std::vector<uint8_t> images(10 * 48);
    std::vector<double> labels(10), features(20 * 3);
    for (int i = 0; i < images.size(); ++i) images[i] = i % 48 + i / 48;
    std::iota(labels.begin(), labels.end(), 0.5);
    std::iota(features.begin(), features.end(), 0);
    Write("faces.h5", "image", {10, 4, 4, 3}, H5T_NATIVE_UINT8, images.data());
    Write("faces.h5", "label", {10}, H5T_NATIVE_DOUBLE, labels.data());
    Write("faces.h5", "feature", {20, 3}, H5T_NATIVE_DOUBLE, features.data());
  }
  ~DataLayerTest() override { std::filesystem::remove_all(folder_); }

  void Write(const std::string& name, const char* dataset, const std::vector<hsize_t>& shape,
             hid_t type, const void* values) {
    const std::string path = folder_ + "/" + name;
    const hid_t file = std::filesystem::exists(path)
                           ? H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)
                           : H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT);
    H5LTmake_dataset(file, dataset, shape.size(), shape.data(), type, values);
    H5Fclose(file);
  }

  std::string Weights(const std::vector<double>& weights) {
    const std::string name = "weights" + std::to_string(++files_) + ".h5";
    Write(name, "weight", {weights.size()}, H5T_NATIVE_DOUBLE, weights.data());
    return " weights: '" + folder_ + "/" + name + "'";
  }

  std::unique_ptr<Net<Dtype>> Open(const std::string& layer, const std::string& sampling) {
    return std::make_unique<Net<Dtype>>(Parse<NetParameter>(
        "layer { name: 'data' " + layer + " top: 'label' top: 'weight' top: 'quantiles'" +
        " sample_param { source: '" + folder_ + "/faces.h5' " + sampling + " } }"));
  }

  static std::vector<double> Top(const std::unique_ptr<Net<Dtype>>& net, const char* name) {
    return Values(*net->blob_by_name(name));
  }

  const std::string kFaces = "type: 'FaceData' top: 'data' ";
  std::string folder_;
  int files_ = 0;
};
TYPED_TEST_SUITE(DataLayerTest, Devices);

TYPED_TEST(DataLayerTest, TestReadsCentralCropsInOrder) {
  const auto net = this->Open(
      this->kFaces + "phase: TEST face_param { crop_size: 2 mean_value: [1, 2, 3] scale: 0.5 }",
      "batch_size: 3");
  for (int batch = 0; batch < 9; ++batch) {
    net->Forward();
    for (int i = 0; i < 3; ++i) {
      const int row = (3 * batch + i) % 10;
      EXPECT_EQ(this->Top(net, "label")[i], row + 0.5);
      for (int j = 0; j < 12; ++j) {
        const int c = j / 4, pixel = ((1 + j / 2 % 2) * 4 + 1 + j % 2) * 3 + c + row;
        EXPECT_EQ(this->Top(net, "data")[i * 12 + j], (pixel - (c + 1)) * 0.5);
      }
    }
  }
}

TYPED_TEST(DataLayerTest, EachEpochDrawsTheSelectedRowsOnce) {
  const std::vector<double> weights{0, 1, 0, 0.5, 0, 0, 0, 2, 1, 0};
  const auto net =
      this->Open(this->kFaces + "phase: TRAIN", "batch_size: 4" + this->Weights(weights));
  std::set<std::vector<double>> orders;
  for (int epoch = 0; epoch < 10; ++epoch) {
    net->Forward();
    const std::vector<double> labels = this->Top(net, "label");
    orders.insert(labels);
    EXPECT_EQ(std::set<double>(labels.begin(), labels.end()),
              std::set<double>({1.5, 3.5, 7.5, 8.5}));
    for (int i = 0; i < 4; ++i) EXPECT_EQ(this->Top(net, "weight")[i], weights[int(labels[i])]);
  }
  EXPECT_GT(orders.size(), 3);
  EXPECT_EQ(this->Top(net, "quantiles").front(), 1.5);
  EXPECT_EQ(this->Top(net, "quantiles").back(), 8.5);
}

TYPED_TEST(DataLayerTest, TrainTakesEveryCropAndMirrorFromItsSeed) {
  const auto crops = [&](int seed) {
    const auto net = this->Open(this->kFaces + "phase: TRAIN face_param { crop_size: 3 }",
                                "batch_size: 1 seed: " + std::to_string(seed));
    std::vector<std::pair<int, int>> corners;  // The first two pixels of each crop.
    for (int i = 0; i < 100; ++i) {
      net->Forward();
      const int row = this->Top(net, "label")[0];
      corners.emplace_back(this->Top(net, "data")[0] - row, this->Top(net, "data")[1] - row);
    }
    return corners;
  };
  const auto seen = crops(1);
  EXPECT_EQ(seen, crops(1));
  EXPECT_NE(seen, crops(2));
  const std::set<std::pair<int, int>> all{{0, 3},   {3, 6},   {6, 3},   {9, 6},
                                          {12, 15}, {15, 18}, {18, 15}, {21, 18}};
  EXPECT_EQ(std::set(seen.begin(), seen.end()), all);
}

TYPED_TEST(DataLayerTest, RepeatedRowsAreDrawnThatOften) {
  const std::string weights = this->Weights({1, 1, 1, 0, 0, 0, 0, 0, 0, 0});
  const std::vector<double> repeats{2, 0, 1, 5, 1, 1, 1, 1, 1, 1};
  this->Write("weights1.h5", "repeats", {10}, H5T_NATIVE_DOUBLE, repeats.data());
  const auto net = this->Open(this->kFaces + "phase: TEST", "batch_size: 3" + weights);
  net->Forward();
  EXPECT_EQ(this->Top(net, "label"), std::vector<double>({0.5, 0.5, 2.5}));
}

TYPED_TEST(DataLayerTest, TestCanReadMirrorImages) {
  const auto net = this->Open(this->kFaces + "phase: TEST", "batch_size: 1 mirrored: true");
  net->Forward();
  for (int x = 0; x < 4; ++x) EXPECT_EQ(this->Top(net, "data")[x], 3 * (3 - x));
}

// The faces are planes that rise by 3 across and 12 down, so a crop shows how it was taken.
TYPED_TEST(DataLayerTest, TurnsAndZoomsStayWithinTheirLimits) {
  const auto net =
      this->Open(this->kFaces + "phase: TRAIN face_param { crop_size: 2 mirror: false" +
                     " max_rotation: 20 max_zoom: 0.1 }",
                 "batch_size: 300 seed: 1");
  net->Forward();
  const std::vector<double> crops = this->Top(net, "data"), labels = this->Top(net, "label");
  double widest = 0;
  for (int i = 0; i < 300; ++i) {
    const double* crop = &crops[i * 12];
    const double centre = (crop[0] + crop[1] + crop[2] + crop[3]) / 4 - int(labels[i]);
    if (std::abs(centre - 22.5) > 1e-3) continue;  // The other places meet the face's edge.
    const double across = crop[1] - crop[0], down = crop[2] - crop[0];
    const double degrees = (std::atan2(across, down) - std::atan2(3, 12)) * 180 / M_PI;
    EXPECT_LE(std::abs(degrees), 20.01);
    EXPECT_NEAR(std::log(std::hypot(across, down) / std::hypot(3, 12)), 0, 0.1001);
    widest = std::max(widest, std::abs(degrees));
  }
  EXPECT_GT(widest, 15);
}

TYPED_TEST(DataLayerTest, GainAndGreyChangeOnlyColours) {
  const auto net = this->Open(
      this->kFaces + "phase: TRAIN face_param { mirror: false max_gain: 0.5 grey_share: 0.25 }",
      "batch_size: 400 seed: 1");
  net->Forward();
  const std::vector<double> crops = this->Top(net, "data");
  int grey = 0;
  double widest = 0;
  for (int i = 0; i < 400; ++i) {
    grey += crops[i * 48] == crops[i * 48 + 32];
    widest = std::max(widest, std::abs(std::log((crops[i * 48 + 4] - crops[i * 48]) / 12)));
  }
  EXPECT_NEAR(grey, 100, 30);
  EXPECT_NEAR(widest, 0.5, 0.02);
}

TYPED_TEST(DataLayerTest, FeaturesComeFromOneViewAndSplitIntoTops) {
  for (const std::string phase : {"TRAIN", "TEST"}) {
    const auto net = this->Open("type: 'FeatureData' top: 'a' top: 'b' phase: " + phase +
                                    " feature_param { shape { dim: 1 } shape { dim: 2 dim: 1 } }",
                                "batch_size: 30");
    net->Forward();
    std::set<double> views;
    for (int i = 0; i < 30; ++i) {
      const double first = this->Top(net, "a")[i];
      views.insert(first / 3 - 2 * int(this->Top(net, "label")[i]));
      EXPECT_EQ(this->Top(net, "b")[2 * i + 1], first + 2);
    }
    EXPECT_EQ(views, phase == "TRAIN" ? std::set<double>({0, 1}) : std::set<double>({0}));
  }
}

TYPED_TEST(DataLayerTest, RowsAndViewsCanBeStoredInAnyOrder) {
  std::vector<double> rows(20);
  for (int i = 0; i < 20; ++i) rows[i] = 19 - i;
  this->Write("faces.h5", "row", {20}, H5T_NATIVE_DOUBLE, rows.data());
  const std::string layer =
      "type: 'FeatureData' top: 'a' phase: TEST feature_param { shape { dim: 3 } }";
  const auto net = this->Open(layer, "batch_size: 2 view: 1");
  net->Forward();
  EXPECT_EQ(this->Top(net, "a"), std::vector<double>({54, 55, 56, 48, 49, 50}));
  EXPECT_REFUSED(this->Open(layer, "view: 2"), "has no view 2");
  EXPECT_REFUSED(this->Open(this->kFaces, ""), "points past its table");
}

TYPED_TEST(DataLayerTest, ARowsOwnSeedFixesItsAugmentation) {
  const auto last_crop = [&](std::vector<double> weights, double seed) {
    const std::string file = this->Weights(weights);
    const std::vector<double> seeds(10, seed);
    this->Write("weights" + std::to_string(this->files_) + ".h5", "seed", {10}, H5T_NATIVE_DOUBLE,
                seeds.data());
    const auto net = this->Open(this->kFaces + "phase: TRAIN face_param { max_gain: 0.5 }",
                                "batch_size: 2 shuffle: false" + file);
    net->Forward();
    const std::vector<double> crops = this->Top(net, "data");
    return std::vector<double>(crops.begin() + 48, crops.end());
  };
  const std::vector<double> alone{0, 0, 0, 1, 0, 0, 0, 0, 0, 0},
      second{1, 0, 0, 1, 0, 0, 0, 0, 0, 0};
  EXPECT_EQ(last_crop(alone, 7), last_crop(second, 7));
  EXPECT_NE(last_crop(alone, 7), last_crop(alone, 8));
}

TYPED_TEST(DataLayerTest, AZoomMagnifiesAboutTheCentre) {
  const auto net = this->Open(this->kFaces + "phase: TEST face_param { zoom: 2 }", "batch_size: 1");
  net->Forward();
  for (int x = 0; x < 4; ++x) EXPECT_EQ(this->Top(net, "data")[x], 12 * 0.75 + 3 * (0.75 + x / 2.));
}

TYPED_TEST(DataLayerTest, RefusesBadInput) {
  std::vector<double> weights(10, 0);
  EXPECT_REFUSED(this->Open(this->kFaces, this->Weights(weights)), "selects no sample");
  weights[3] = NAN;
  EXPECT_REFUSED(this->Open(this->kFaces, this->Weights(weights)), "row 3");
  EXPECT_REFUSED(this->Open(this->kFaces, this->Weights({1, 1})), "each of the 10 samples");
  EXPECT_REFUSED(this->Open(this->kFaces, "weights: 'absent.h5'"), "cannot open 'absent.h5'");
  EXPECT_REFUSED(this->Open(this->kFaces + "face_param { crop_size: 5 }", ""), "crop_size");
}

}  // namespace caffe
