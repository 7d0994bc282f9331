// Caffe's layers that decode images need OpenCV, which would add 200 MB to the usual build.
#ifndef USE_OPENCV
#include "caffe/layer_factory.hpp"

namespace caffe {

template <typename Dtype>
shared_ptr<Layer<Dtype>> RefuseToDecodeImages(const LayerParameter& param) {
  LOG(FATAL) << "layer '" << param.name() << "': " << param.type() << " needs OpenCV: run "
             << "`SPDRF_OPENCV=ON ./tools/setup.sh`. Or run `spdrf prepare LIST --out faces.h5` "
             << "on its list, and read that with a FaceData layer";
}

REGISTER_LAYER_CREATOR(ImageData, RefuseToDecodeImages);
REGISTER_LAYER_CREATOR(WindowData, RefuseToDecodeImages);

}  // namespace caffe
#endif
