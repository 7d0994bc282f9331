#include "engine/convolution_block.hpp"

#include <algorithm>
#include <boost/make_shared.hpp>

#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/pooling_layer.hpp"
#include "caffe/layers/relu_layer.hpp"
#include "engine/stand_in.hpp"

namespace caffe {
namespace {

template <typename Stock>
class BlockMember : public StandIn<Stock> {
 public:
  using Blobs = ConvolutionBlock::Blobs;
  BlockMember(const LayerParameter& param, std::shared_ptr<ConvolutionBlock> block, int index)
      : StandIn<Stock>(param), block_(std::move(block)), index_(index) {}

 private:
  bool TryForward(const Blobs& bottom, const Blobs& top) override {
    return block_->Forward(index_, this, bottom, top);
  }
  bool TryBackward(const Blobs& top, bool propagate_down, const Blobs& bottom) override {
    return block_->Backward(index_, this, top, propagate_down, bottom);
  }

  const std::shared_ptr<ConvolutionBlock> block_;
  const int index_;
};

bool IsPlain(const LayerParameter& layer, const char* type) {
  return layer.type() == type && layer.bottom_size() == 1 && layer.top_size() == 1 &&
         layer.loss_weight_size() == 0 && layer.propagate_down_size() == 0;
}

bool IsSquareConvolution(const LayerParameter& layer) {
  const ConvolutionParameter& conv = layer.convolution_param();
  return IsPlain(layer, "Convolution") && layer.bottom(0) != layer.top(0) &&
         conv.engine() == ConvolutionParameter::DEFAULT && conv.group() == 1 && conv.axis() == 1 &&
         conv.kernel_size_size() == 1 && conv.pad_size() <= 1 && conv.stride_size() <= 1 &&
         !conv.has_pad_h() && !conv.has_pad_w() && !conv.has_stride_h() &&
         std::all_of(conv.dilation().begin(), conv.dilation().end(), [](int d) { return d == 1; });
}

bool IsInPlaceRelu(const LayerParameter& layer, const string& blob) {
  return IsPlain(layer, "ReLU") && layer.bottom(0) == blob && layer.top(0) == blob &&
         layer.relu_param().negative_slope() == 0;
}

bool IsHalvingMaxPool(const LayerParameter& layer, const string& blob) {
  const PoolingParameter& pool = layer.pooling_param();
  return IsPlain(layer, "Pooling") && layer.bottom(0) == blob && layer.top(0) != blob &&
         pool.pool() == PoolingParameter::MAX && pool.kernel_size() == 2 && pool.stride() == 2 &&
         pool.pad() == 0 && !pool.has_pad_h() && pool.round_mode() == PoolingParameter::CEIL;
}

ImageShape ShapeOf(const Blob<float>& blob) {
  return {blob.shape(0), blob.shape(1), blob.shape(2), blob.shape(3)};
}

}  // namespace

ConvolutionBlock::ConvolutionBlock(int first, std::shared_ptr<Kernels> kernels, const Pass* pass)
    : first_(first),
      last_(first),
      kernels_(std::move(kernels)),
      pass_(pass),
      output_(new ChannelsLast(kernels_)),
      input_diff_(new ChannelsLast(kernels_)),
      spare_input_(new ChannelsLast(kernels_)),
      spare_output_diff_(new ChannelsLast(kernels_)) {}

std::shared_ptr<ConvolutionBlock> ConvolutionBlock::At(const NetParameter& net, int first,
                                                       std::shared_ptr<Kernels> kernels,
                                                       const Pass* pass) {
  if (!IsSquareConvolution(net.layer(first))) return nullptr;
  std::shared_ptr<ConvolutionBlock> block(new ConvolutionBlock(first, std::move(kernels), pass));
  const ConvolutionParameter& conv = net.layer(first).convolution_param();
  const string& blob = net.layer(first).top(0);
  BlockShape& shape = block->shape_;
  shape.kernel = conv.kernel_size(0);
  shape.pad = conv.pad_size() ? conv.pad(0) : 0;
  shape.stride = conv.stride_size() ? conv.stride(0) : 1;
  // Caffe has put a Split after any blob with two readers, so the next layer is the only one.
  int& last = block->last_;
  last += shape.relu = last + 1 < net.layer_size() && IsInPlaceRelu(net.layer(last + 1), blob);
  last += shape.pool = last + 1 < net.layer_size() && IsHalvingMaxPool(net.layer(last + 1), blob);
  const string advice = "set `engine: CAFFE` in the net";
  block->withheld_data_.reset(new Withheld("the fast engine pools blob '" + blob +
                                           "' without storing it. To read it, stop the forward " +
                                           "pass at '" + net.layer(first + shape.relu).name() +
                                           "', or " + advice));
  block->withheld_diff_.reset(new Withheld("the fast engine does not keep the diff of blob '" +
                                           blob + "'. To read it, " + advice));
  const string& input = net.layer(first).bottom(0);
  if (net.state().phase() == TRAIN && first > 0 && IsInPlaceRelu(net.layer(first - 1), input) &&
      IsSquareConvolution(net.layer(std::max(first - 2, 0)))) {
    block->spent_input_.reset(
        new Withheld("in TRAIN, the fast engine's backward pass overwrites blob '" + input +
                     "'. To use it, " + "run a forward pass again, or " + advice));
  }
  return block;
}

shared_ptr<Layer<float>> ConvolutionBlock::CreateLayer(const LayerParameter& param, int index) {
  const auto self = shared_from_this();
  if (index == first_) {
    return boost::make_shared<BlockMember<ConvolutionLayer<float>>>(param, self, index);
  }
  if (param.type() == "ReLU") {
    return boost::make_shared<BlockMember<ReLULayer<float>>>(param, self, index);
  }
  return boost::make_shared<BlockMember<PoolingLayer<float>>>(param, self, index);
}

bool ConvolutionBlock::Prepare(const Blob<float>& bottom, const Blob<float>& top) {
  if (Caffe::mode() != kernels_->mode() || bottom.num_axes() != 4 || top.count() == 0) return false;
  if (shape_.pool && (HostView::Exists(top.data().get()) || HostView::Exists(top.diff().get()))) {
    return false;
  }
  if (!(shape_.input == ShapeOf(bottom))) {
    shape_.input = ShapeOf(bottom);
    shape_.convolved = ShapeOf(top);
    convolver_ = kernels_->MakeConvolver(shape_);
    packed_.Clear();
  }
  return convolver_ != nullptr;
}

bool ConvolutionBlock::Forward(int index, Layer<float>* layer, const Blobs& bottom,
                               const Blobs& top) {
  fused_ = CoveredByPass() && (index == first_ ? Prepare(*bottom[0], *top[0]) : fused_);
  if (index == first_ && top[0]->diff()->shadow() == output_) {
    Publish(withheld_diff_, top[0]->diff().get());  // The next block left it in output_.
  }
  if (index == first_ && !fused_) {
    Withheld::Release(top[0]->data().get());
    Withheld::Release(top[0]->diff().get());
    Withheld::Release(bottom[0]->diff().get());
  }
  if (!fused_) return false;
  if (index == first_) {
    Convolve(layer, *bottom[0]);
    if (shape_.pool) Publish(withheld_data_, top[0]->data().get());
  }
  if (index == last_) Publish(output_, top[0]->data().get());
  return true;
}

void ConvolutionBlock::Convolve(Layer<float>* layer, const Blob<float>& bottom) {
  const Caffe::Brew device = kernels_->mode();
  const auto& parameters = layer->blobs();
  SyncedMemory* weights = parameters[0]->data().get();
  if (!packed_.IsOn(weights)) {
    convolver_->Pack(ReadOn(device, weights));
    packed_.PutOn(weights);
  }
  input_ = ChannelsLast::Of(bottom.data().get(), shape_.input, spare_input_);
  const float* bias = parameters.size() > 1 ? ReadOn(device, parameters[1]->data().get()) : nullptr;
  convolver_->Forward(input_->values(), bias, output_->Reshape(shape_.output()));
}

bool ConvolutionBlock::Backward(int index, Layer<float>* layer, const Blobs& top,
                                bool propagate_down, const Blobs& bottom) {
  if (!fused_) return false;
  LOG_IF(FATAL, !CoveredByPass())
      << "the fast engine runs layer '" << layer->layer_param().name() << "' together with its "
      << "neighbours, so a backward pass cannot start or end there; set `engine: CAFFE` in the net";
  if (index == last_) {
    output_diff_ = ChannelsLast::Of(top[0]->diff().get(), shape_.output(), spare_output_diff_);
  }
  // A plain diff is left as Caffe leaves it: masked by Caffe's own ReLU.
  const bool stays_plain = output_diff_ == spare_output_diff_ && !shape_.pool;
  if (index != first_) return !stays_plain;
  Backpropagate(layer, propagate_down, bottom[0]);
  if (last_ != first_ && !stays_plain) Publish(withheld_diff_, top[0]->diff().get());
  return true;
}

void ConvolutionBlock::Backpropagate(Layer<float>* layer, bool propagate_down,
                                     Blob<float>* bottom) {
  const Caffe::Brew device = kernels_->mode();
  const auto gradient = [&](int i) {
    const bool wanted = i < layer->blobs().size() && layer->param_propagate_down(i);
    return wanted ? GradientOf(layer->blobs()[i].get(), device) : GradientTarget();
  };
  if (!input_ && spent_input_) spent_input_->Refuse();
  CHECK(input_) << "the forward pass failed";
  const bool in_place = propagate_down && spent_input_ && convolver_->CanOverwriteInput() &&
                        bottom->data()->shadow() == input_;
  const shared_ptr<ChannelsLast> input_diff = in_place ? input_ : input_diff_;
  convolver_->Backward(input_->values(), ReadOn(device, layer->blobs()[0]->data().get()),
                       output_->values(), output_diff_->values(),
                       propagate_down ? input_diff->Reshape(shape_.input) : nullptr, gradient(0),
                       gradient(1));
  if (propagate_down) Publish(input_diff, bottom->diff().get());
  if (in_place) {
    Publish(spent_input_, bottom->data().get());
    input_.reset();
  }
}

}  // namespace caffe
