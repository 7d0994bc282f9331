// Streams rows of features: a user's own, or the cached outputs of a frozen trunk.
//
// Dataset "feature" has V consecutive rows for each row of "label": V views of one face. TRAIN
// draws one at random; TEST takes sample_param's `view`, or else the first, or if `mirrored` the
// second.
//
//   top[k]  N x feature_param.shape[k]
//   then the tops of sample_data_layer.hpp
#pragma once

#include "data/sample_data_layer.hpp"

namespace caffe {

// One item is a piece of one sample's row: a whole row would leave most of a GPU idle.
template <typename Dtype>
struct CopyFeatures {
  static constexpr int kPiece = 1024;
  int row_length, count, pieces;
  const float* rows;  // Of row_length each, from this top's first column on
  const Draw* draws;  // N, to say which rows; or null for the first N
  Dtype* top;         // N x count

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int item) const {
    const size_t sample = item / pieces;
    const int first = item % pieces * kPiece;
    const float* row = rows + (draws ? draws[sample].stored_row : sample) * row_length;
    for (int i : team.Share(count - first < kPiece ? count - first : kPiece)) {
      top[sample * count + first + i] = row[first + i];
    }
  }
};

template <typename Dtype>
class FeatureDataLayer : public SampleDataLayer<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit FeatureDataLayer(const LayerParameter& param) : SampleDataLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "FeatureData"; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& top) {
    using Task = CopyFeatures<Dtype>;
    const SampleStream::Batch batch = this->template NextBatch<Device>(top);
    const float* rows = static_cast<const float*>(batch.rows);
    const Draw* draws = batch.in_place ? batch.draws : nullptr;
    for (int k = 0; k < this->layer_param_.feature_param().shape_size(); ++k) {
      const int count = top[k]->count(1), pieces = (count + Task::kPiece - 1) / Task::kPiece;
      Device::ForEach(top[k]->shape(0) * pieces,
                      Task{row_length_, count, pieces, rows, draws, Device::Write(top[k])});
      rows += count;
    }
  }

  int row_length_ = 0;
};

}  // namespace caffe
