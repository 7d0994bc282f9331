// Streams the selected faces of a faces.h5 (datasets "image", samples x side x side x 3 uint8 in
// BGR, and "label"). Faces reach the device as bytes; it crops, augments and normalises them.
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
    const uint8_t* face = faces + sample * side * side * 3;
    Dtype* out = crops + (sample * 3 * crop + y) * crop;
    const bool warped = draw.step_x != 1 || draw.step_y != 0;
    for (int x : team.Share(crop)) {
      const int column = draw.mirror ? crop - 1 - x : x;
      float pixel[3];
      if (warped) {
        const float centre = (crop - 1) / 2.f, across = column - centre, down = y - centre;
        Interpolate(face, draw.left + centre + across * draw.step_x - down * draw.step_y,
                    draw.top + centre + across * draw.step_y + down * draw.step_x, pixel);
      } else {
        const uint8_t* stored = face + ((draw.top + y) * side + draw.left + column) * 3;
        for (int c = 0; c < 3; ++c) pixel[c] = stored[c];
      }
      const float luma = 0.114f * pixel[0] + 0.587f * pixel[1] + 0.299f * pixel[2];
      for (int c = 0; c < 3; ++c) {
        const float lit = draw.gain * (draw.grey ? luma : pixel[c]);
        out[c * crop * crop + x] = ((lit < 255 ? lit : 255) - mean[c]) * scale[c];
      }
    }
  }

  // Bilinear, with the face's edge repeated beyond it.
  HOST_DEVICE void Interpolate(const uint8_t* face, float x, float y, float* pixel) const {
    const float last = side - 1;
    x = x < 0 ? 0 : x > last ? last : x;
    y = y < 0 ? 0 : y > last ? last : y;
    const int left = x, top = y, right = x > left ? 3 : 0, below = y > top ? 3 * side : 0;
    for (int c = 0; c < 3; ++c) {
      const uint8_t* at = face + (top * side + left) * 3 + c;
      const float upper = at[0] + (x - left) * (at[right] - at[0]);
      const float lower = at[below] + (x - left) * (at[below + right] - at[below]);
      pixel[c] = upper + (y - top) * (lower - upper);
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
