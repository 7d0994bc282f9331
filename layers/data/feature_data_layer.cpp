#include "data/feature_data_layer.hpp"

#include "support/random.hpp"

namespace caffe {

template <typename Dtype>
void FeatureDataLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  constexpr int kLongestLightRow = 8192;
  std::vector<std::vector<int>> shapes;
  for (const BlobShape& shape : this->layer_param_.feature_param().shape()) {
    shapes.emplace_back(shape.dim().begin(), shape.dim().end());
    row_length_ += Blob<Dtype>(shapes.back()).count();
  }
  const std::string& path = this->layer_param_.sample_param().source();
  this->table_.reset(new Hdf5Table(path, "feature"));
  const std::vector<hsize_t> stored = this->table_->shape(),
                             labels = Hdf5Table(path, "label").shape();
  REQUIRE(stored.size() == 2 && row_length_ > 0 && stored[1] == row_length_)
      << "dataset 'feature' of " << path << " must have the " << row_length_
      << " columns of feature_param's shapes";
  const hsize_t rows = SampleStream::RowCount(path, *this->table_);
  REQUIRE(!labels.empty() && labels[0] > 0 && rows > 0 && rows % labels[0] == 0)
      << path << " must have the same number of feature rows for each label";
  const int views = rows / labels[0];

  const SampleParameter& sampling = this->layer_param_.sample_param();
  const bool training = this->phase_ == TRAIN;
  const uint32_t view = sampling.has_view() ? sampling.view() : sampling.mirrored();
  REQUIRE(training || view < views) << path << " has no view " << view << ", only " << views;
  const auto pick_view = [=](Draw* draw, rng_t* random) {
    draw->stored_row += training ? RandomBelow(views, random) : view;
  };
  this->Open({this->table_.get(), H5T_NATIVE_FLOAT, row_length_ * sizeof(float), views,
              row_length_ <= kLongestLightRow},
             pick_view, shapes, top);
}

template <typename Dtype>
void FeatureDataLayer<Dtype>::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Cpu>(top);
}

#ifdef CPU_ONLY
STUB_GPU_FORWARD(FeatureDataLayer, Forward);
#endif

INSTANTIATE_CLASS(FeatureDataLayer);
REGISTER_LAYER_CLASS(FeatureData);

}  // namespace caffe
