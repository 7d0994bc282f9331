// A net of the three forest layers on inputs that a test fills.
#pragma once

#include <sstream>

#include "tests/support.hpp"

namespace caffe {

struct ForestSize {
  int samples, features, trees, depth;
};

// The prediction comes before the loss, so it shows the leaves before any update.
inline std::string ForestPrototxt(const ForestSize& size, const std::string& loss_settings) {
  std::ostringstream text;
  text << "force_backward: true state { phase: TRAIN }"
       << "layer { name: 'in' type: 'Input' top: 'features' top: 'label' top: 'weight'"
       << "  input_param { shape { dim: " << size.samples << " dim: " << size.features << " }"
       << "    shape { dim: " << size.samples << " } shape { dim: " << size.samples << " } } }"
       << "layer { name: 'forest' type: 'ForestRouting' bottom: 'features' top: 'routing'"
       << "  top: 'leaves' forest_param { trees: " << size.trees << " depth: " << size.depth << "}}"
       << "layer { name: 'predict' type: 'ForestPrediction' bottom: 'routing' bottom: 'leaves'"
       << "  bottom: 'label' top: 'mean' top: 'variance' top: 'entropy' top: 'log_likelihood' }"
       << "layer { name: 'loss' type: 'CappedLikelihoodLoss' bottom: 'routing' bottom: 'leaves'"
       << "  bottom: 'label' bottom: 'weight' top: 'loss'"
       << "  capped_likelihood_param { " << loss_settings << " } }";
  return text.str();
}

template <typename Dtype>
class ForestNet : public Net<Dtype> {
 public:
  // Starts with random inputs and leaves, of the size of ages.
  ForestNet(const ForestSize& size, const std::string& loss_settings)
      : Net<Dtype>(Parse<NetParameter>(ForestPrototxt(size, loss_settings))) {
    FillUniform(-3, 3, blob("features"));
    FillUniform(0, 70, blob("label"));
    FillUniform(0.1, 1, blob("weight"));
    FillUniform(10, 70, leaves());
  }
  Blob<Dtype>* blob(const std::string& name) { return this->blob_by_name(name).get(); }
  Blob<Dtype>* index() { return this->layer_by_name("forest")->blobs()[0].get(); }
  Blob<Dtype>* leaves() { return this->layer_by_name("forest")->blobs()[1].get(); }
};

}  // namespace caffe
