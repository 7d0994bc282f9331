#include "forest/forest_prediction_layer.hpp"

namespace caffe {

template <typename Dtype>
void ForestPredictionLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  CheckForestBottoms(bottom, 1);
  REQUIRE(top.size() < 4 || bottom.size() == 3)
      << "the fourth top, the log-likelihood, needs the labels as a third bottom";
  const ForestPredictionParameter& param = this->layer_param_.forest_prediction_param();
  REQUIRE(!param.has_quantile() || (param.quantile() > 0 && param.quantile() < 1))
      << "quantile must be above 0 and below 1";
  const int samples = bottom[0]->shape(0);
  posterior_.ReshapeLike(*bottom[0]);
  by_tree_.Reshape({samples, bottom[0]->shape(1)});
  kept_.Reshape({samples, int(sizeof(Predicted<Dtype>) / sizeof(Dtype))});
  for (Blob<Dtype>* blob : top) blob->Reshape({samples});
}

DEFINE_PORTABLE_LAYER(ForestPrediction);

}  // namespace caffe
