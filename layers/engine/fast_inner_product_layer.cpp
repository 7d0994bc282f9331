#include "engine/fast_inner_product_layer.hpp"

#include "engine/steps/chain.hpp"

namespace caffe {

bool FastInnerProductLayer::Prepare() {
  if (Caffe::mode() != kernels_->mode() || transpose_ || M_ == 0) return false;
  if (samples_ != M_) {
    samples_ = M_;
    product_.reset(new FactoredGradient(kernels_->MakeMultiplier({M_, K_, N_}), kernels_->mode()));
  }
  if (!product_->multiplier) return false;
  SyncedMemory* weights = blobs_[0]->data().get();
  if (!product_->packed.IsOn(weights)) {
    product_->multiplier->Pack(ReadOn(kernels_->mode(), weights));
    product_->packed.PutOn(weights);
  }
  return true;
}

bool FastInnerProductLayer::TryForward(const Blobs& bottom, const Blobs& top) {
  if (!Prepare()) return false;
  const Caffe::Brew device = kernels_->mode();
  product_->multiplier->Forward(ReadOn(device, bottom[0]->data().get()),
                                ReadOn(device, blobs_[0]->data().get()),
                                bias_term_ ? ReadOn(device, blobs_[1]->data().get()) : nullptr,
                                WriteOn(device, top[0]->data().get()));
  return true;
}

bool FastInnerProductLayer::TryBackward(const Blobs& top, bool propagate_down,
                                        const Blobs& bottom) {
  if (!Prepare()) return false;
  const Caffe::Brew device = kernels_->mode();
  SyncedMemory* weight_diff = blobs_[0]->diff().get();
  // An earlier gradient may still be held in the factors that are about to be replaced.
  // Those of every token are no smaller than the gradient, so it is written out.
  GradientTarget at_once;
  const bool of_tokens = IsTokenProduct(layer_param_);
  if (param_propagate_down(0) && (of_tokens || !ShadowAs<Zeros>(weight_diff))) {
    at_once = GradientOf(blobs_[0].get(), device);
  }
  product_->multiplier->Backward(
      ReadOn(device, bottom[0]->data().get()), ReadOn(device, blobs_[0]->data().get()),
      ReadOn(device, top[0]->diff().get()),
      propagate_down ? WriteOn(device, bottom[0]->diff().get()) : nullptr,
      param_propagate_down(1) ? GradientOf(blobs_[1].get(), device) : GradientTarget());
  if (at_once.values) {
    product_->multiplier->WriteGradient(at_once);
  } else if (param_propagate_down(0)) {
    Publish(product_, weight_diff);
  }
  return true;
}

}  // namespace caffe
