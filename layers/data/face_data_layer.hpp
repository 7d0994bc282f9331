// Streams the selected faces of a faces.h5 (datasets "image", samples x side x side x 3 uint8 in
// BGR, and "label"). Faces reach the device as bytes; it crops, mirrors and normalises them.
//
//   top[0]  N x 3 x crop x crop  (pixel - mean_value) * scale
//   then the tops of sample_data_layer.hpp
#pragma once

#include "data/sample_data_layer.hpp"

namespace caffe {

// One item is one row of one crop.
template <typename Dtype>
struct CropFaceRow {
  int side, crop;
  Dtype mean[3], scale[3];
  const Draw* draws;
  const uint8_t* faces;  // N x side x side x 3
  Dtype* crops;          // N x 3 x crop x crop

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int item) const {
    const size_t sample = item / crop, y = item % crop;
    const Draw draw = draws[sample];
    const uint8_t* row = faces + ((sample * side + draw.top + y) * side + draw.left) * 3;
    for (int c = 0; c < 3; ++c) {
      Dtype* out = crops + ((sample * 3 + c) * crop + y) * crop;
      for (int x : team.Share(crop)) {
        out[x] = (row[(draw.mirror ? crop - 1 - x : x) * 3 + c] - mean[c]) * scale[c];
      }
    }
  }
};

template <typename Dtype>
class FaceDataLayer : public SampleDataLayer<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit FaceDataLayer(const LayerParameter& param) : SampleDataLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "FaceData"; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Forward_gpu(const Blobs& bottom, const Blobs& top) override;

 private:
  template <typename Device>
  void ForwardOn(const Blobs& top) {
    const SampleStream::Batch batch = this->template NextBatch<Device>(top);
    task_.draws = batch.draws;
    task_.faces = static_cast<const uint8_t*>(batch.rows);
    task_.crops = Device::Write(top[0]);
    Device::ForEach(top[0]->shape(0) * task_.crop, task_);
  }

  CropFaceRow<Dtype> task_;
};

}  // namespace caffe
