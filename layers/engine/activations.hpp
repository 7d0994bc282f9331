// Channels-last activations, and the memory that one net's take turns to use.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/shadows.hpp"

namespace caffe {

// Whoever holds the only reference to one may overwrite it. When the last goes, its memory is free
// for the next.
class ChannelsLast : public SyncedMemory::Shadow {
 public:
  struct Stock {
    std::shared_ptr<Kernels> kernels;
    std::vector<Buffer> free;  // From the smallest.
  };

  ChannelsLast(std::shared_ptr<Stock> stock, const ImageShape& shape);
  ~ChannelsLast() override;

  bool IsFrom(const Stock* stock) const { return stock_.get() == stock; }
  const ImageShape& shape() const { return shape_; }
  void* values() const { return buffer_.get<void>(); }
  void Fill(SyncedMemory* plain) override;

 private:
  const std::shared_ptr<Stock> stock_;
  const ImageShape shape_;
  Buffer buffer_;
};

using Activation = shared_ptr<ChannelsLast>;

// Moves activations into and out of a net's blobs. In a lean net, a blob gives its values away to
// the step that reads them.
class Activations {
 public:
  using Memory = const shared_ptr<SyncedMemory>&;

  // Blobs hold images, N x C x H x W, or tokens, N x T x C.
  enum Axes { kTokens = 3, kImages = 4 };

  Activations(std::shared_ptr<Kernels> kernels, Axes axes, bool lean);

  Kernels& kernels() const { return *stock_->kernels; }
  Axes axes() const { return axes_; }
  bool lean() const { return lean_; }

  Activation New(const ImageShape& shape) const;
  // `candidate` if nothing else refers to it, or else a new one of its shape.
  Activation Reuse(const Activation& candidate) const;
  bool AreIn(const Blob<float>& blob) const { return bool(Held(blob.data(), RowsOf(blob))); }
  Activation Take(const Blob<float>* blob, Memory data_or_diff) const;
  // For a blob that one of Caffe's layers also uses, and must find whole.
  void NeverGiveAway(const Blob<float>* blob) { kept_.insert(blob); }
  // For values that fusion does not store.
  void Withhold(Memory memory) const { memory->set_shadow(withheld_, true); }

  // Empty unless the blob has four axes.
  static ImageShape ShapeOf(const Blob<float>& blob);
  // Empty unless it has these activations' axes. Each token counts as an image of one pixel.
  ImageShape RowsOf(const Blob<float>& blob) const;

 private:
  Activation Held(Memory memory, const ImageShape& shape) const;

  const std::shared_ptr<ChannelsLast::Stock> stock_;
  const Axes axes_;
  const bool lean_;
  const shared_ptr<Withheld> withheld_;
  std::unordered_set<const Blob<float>*> kept_;
};

}  // namespace caffe
