#include "engine/activations.hpp"

#include <algorithm>
#include <boost/make_shared.hpp>

namespace caffe {
namespace {

auto FirstThatHolds(std::vector<Buffer>& buffers, size_t bytes) {
  return std::find_if(buffers.begin(), buffers.end(),
                      [&](const Buffer& buffer) { return buffer.bytes() >= bytes; });
}

}  // namespace

ChannelsLast::ChannelsLast(std::shared_ptr<Stock> stock, const ImageShape& shape)
    : stock_(std::move(stock)), shape_(shape), buffer_(stock_->kernels->mode()) {
  const size_t bytes = shape.count() * stock_->kernels->value_bytes();
  std::vector<Buffer>& free = stock_->free;
  if (!free.empty()) {
    // Where none is large enough, the largest grows, so that no more exist than are used at once.
    const auto best = std::min(FirstThatHolds(free, bytes), free.end() - 1);
    buffer_ = std::move(*best);
    free.erase(best);
  }
  buffer_.Reserve<char>(bytes);
}

ChannelsLast::~ChannelsLast() {
  stock_->free.insert(FirstThatHolds(stock_->free, buffer_.bytes()), buffer_);
}

void ChannelsLast::Fill(SyncedMemory* plain) {
  CHECK_LE(shape_.count() * sizeof(float), plain->size());
  const Kernels& kernels = *stock_->kernels;
  kernels.ToPlain(shape_, values(), WriteOn(kernels.mode(), plain));
}

Activations::Activations(std::shared_ptr<Kernels> kernels, Axes axes, bool lean)
    : stock_(new ChannelsLast::Stock{std::move(kernels)}),
      axes_(axes),
      lean_(lean),
      withheld_(new Withheld()) {}

ImageShape Activations::ShapeOf(const Blob<float>& blob) {
  if (blob.num_axes() != 4) return {};
  return {blob.shape(0), blob.shape(1), blob.shape(2), blob.shape(3)};
}

ImageShape Activations::RowsOf(const Blob<float>& blob) const {
  if (blob.num_axes() != axes_) return {};
  return axes_ == kTokens ? ImageShape{blob.count(0, 2), blob.shape(2), 1, 1} : ShapeOf(blob);
}

Activation Activations::New(const ImageShape& shape) const {
  return boost::make_shared<ChannelsLast>(stock_, shape);
}

Activation Activations::Reuse(const Activation& candidate) const {
  return candidate.unique() ? candidate : New(candidate->shape());
}

Activation Activations::Held(Memory memory, const ImageShape& shape) const {
  const Activation own = ShadowAs<ChannelsLast>(memory.get());
  return own && own->IsFrom(stock_.get()) && own->shape() == shape ? own : nullptr;
}

Activation Activations::Take(const Blob<float>* blob, Memory memory) const {
  const ImageShape shape = RowsOf(*blob);
  Activation taken = Held(memory, shape);
  if (!taken) {
    taken = New(shape);
    kernels().ToChannelsLast(shape, ReadOn(kernels().mode(), memory.get()), taken->values());
  } else if (lean_ && !kept_.count(blob) && memory.unique()) {  // A sharer has its own reader.
    Withhold(memory);
  }
  return taken;
}

}  // namespace caffe
