#include "data/face_data_layer.hpp"

#include "support/random.hpp"

namespace caffe {

template <typename Dtype>
void FaceDataLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  const FaceParameter& param = this->layer_param_.face_param();
  const std::string& path = this->layer_param_.sample_param().source();
  REQUIRE(!this->layer_param_.has_transform_param())
      << "its crop, mirror, mean and scale go in face_param, not in transform_param";
  this->table_.reset(new Hdf5Table(path, "image"));
  const std::vector<hsize_t>& shape = this->table_->shape();
  REQUIRE(shape.size() == 4 && shape[1] == shape[2] && shape[3] == 3 &&
          this->table_->holds(H5T_NATIVE_UINT8))
      << "dataset 'image' of " << path << " must be samples x side x side x 3, of uint8";
  const int side = shape[1], crop = param.has_crop_size() ? param.crop_size() : side;
  REQUIRE(!param.has_face_size() || param.face_size() == side)
      << "face_size is " << param.face_size() << ", but the faces in " << path << " have " << side;
  REQUIRE(crop >= 1 && crop <= side) << "crop_size must be 1 to the faces' size, " << side;

  const auto per_channel = [&](const auto& values, Dtype unset, Dtype* out) {
    REQUIRE(values.size() <= 1 || values.size() == 3)
        << "give mean_value and scale once, or once for each of the 3 channels";
    for (int c = 0; c < 3; ++c) out[c] = values.empty() ? unset : values[c % values.size()];
  };
  per_channel(param.mean_value(), 0, task_.mean);
  per_channel(param.scale(), 1, task_.scale);
  task_.side = side;
  task_.crop = crop;

  REQUIRE(std::abs(param.max_rotation()) <= 180 && std::abs(param.max_zoom()) <= 1 &&
          std::abs(param.max_gain()) <= 1 && param.grey_share() >= 0 && param.grey_share() <= 1)
      << "max_rotation must be at most 180, and max_zoom, max_gain and grey_share 0 to 1";
  REQUIRE(param.zoom() >= 0.25 && param.zoom() <= 4) << "zoom must be 0.25 to 4";
  const auto place_crop = [margin = side - crop, training = this->phase_ == TRAIN, param,
                           mirrored = this->layer_param_.sample_param().mirrored()](Draw* draw,
                                                                                    rng_t* random) {
    draw->top = training ? RandomBelow(margin + 1, random) : margin / 2;
    draw->left = training ? RandomBelow(margin + 1, random) : margin / 2;
    draw->mirror = training ? param.mirror() && RandomBelow(2, random) : mirrored;
    draw->step_x = 1 / param.zoom();
    if (!training) return;
    const float angle = RandomWithin(param.max_rotation() * M_PI / 180, random);
    const float zoom = param.zoom() * std::exp(RandomWithin(param.max_zoom(), random));
    draw->step_x = std::cos(angle) / zoom;
    draw->step_y = std::sin(angle) / zoom;
    draw->gain = std::exp(RandomWithin(param.max_gain(), random));
    draw->grey = param.grey_share() > 0 && std::abs(RandomWithin(1, random)) <= param.grey_share();
  };
  this->Open({this->table_.get(), H5T_NATIVE_UINT8, size_t(side) * side * 3, 1, false}, place_crop,
             {{3, crop, crop}}, top);
}

template <typename Dtype>
void FaceDataLayer<Dtype>::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  ForwardOn<Cpu>(top);
}

#ifdef CPU_ONLY
STUB_GPU_FORWARD(FaceDataLayer, Forward);
#endif

INSTANTIATE_CLASS(FaceDataLayer);
REGISTER_LAYER_CLASS(FaceData);

}  // namespace caffe
