// What the CPU's convolvers share: tiles, panels of channels, and threads' working memory.
#pragma once

#include <omp.h>

#include <algorithm>

#include "engine/buffer.hpp"
#include "engine/cpu/threads.hpp"
#include "engine/cpu/value_type.hpp"
#include "engine/kernels.hpp"

namespace caffe {

inline int CeilDivide(int count, int size) { return (count + size - 1) / size; }

// Piece `index` of `count` things in pieces of `size`; the last may be short, and later ones empty.
inline Range Piece(int count, int size, int index) {
  return {index * size, std::clamp(count - index * size, 0, size)};
}

// The width of the matrix products: four AVX-512 vectors is what fills the registers best.
inline int PanelWidth(int channels) {
  for (int width : {64, 48, 32}) {
    if (channels % width == 0) return width;
  }
  return kChannelStep;
}

inline int TileCount(const ImageShape& shape) {
  return shape.samples * CeilDivide(shape.height, 4) * CeilDivide(shape.width, 4);
}

inline TiledImage Tiled(const ImageShape& shape, const void* values) {
  return {const_cast<void*>(values), shape.height, shape.width, shape.channels};
}

// A block's output, or its diff. Writing the one leaves in `gates` what reading the other needs.
inline TiledImage TiledOutput(const BlockShape& shape, const void* values, Buffer* gates) {
  TiledImage image = Tiled(shape.convolved, values);
  image.relu = shape.relu;
  image.pool = shape.pool;
  image.average = shape.average;
  if (shape.trains && (shape.relu || shape.pool)) {
    image.gates = gates->Reserve<int32_t>(size_t(TileCount(shape.convolved)) * image.channels);
  }
  return image;
}

// Memory for one use within one call, shared by all layers of the calling thread.
enum Scratch { kTiles, kProducts, kFilters, kFilterSums, kBiasSums, kLibrary, kScratchUses };
inline float* ScratchFor(Scratch use, size_t count) {
  static thread_local std::vector<Buffer> buffers(kScratchUses, Buffer(Caffe::CPU));
  return buffers[use].Reserve<float>(count);
}

// Scratch memory with a part for each thread.
class ThreadScratch {
 public:
  ThreadScratch(Scratch use, size_t count)
      : pitch_((count / kChannelStep + 1) * kChannelStep),
        memory_(ScratchFor(use, omp_get_max_threads() * pitch_)) {}
  float* own() const { return memory_ + omp_get_thread_num() * pitch_; }

 private:
  const size_t pitch_;
  float* const memory_;
};

// Each shard sums its own share of a gradient; the shares are then added in a fixed order.
class ShardSums {
 public:
  ShardSums(Scratch use, size_t count)
      : shards_(Shards()), count_(count), sums_(ScratchFor(use, shards_ * count)) {
    std::fill_n(sums_, shards_ * count, 0.f);
  }
  float* of(int shard) const { return sums_ + shard * count_; }
  float Total(size_t i) const {
    float total = 0;
    for (int shard = 0; shard < shards_; ++shard) total += of(shard)[i];
    return total;
  }
  void PutInto(GradientTarget target) const {
    for (size_t i = 0; i < count_ && target.values; ++i) target.Put(i, Total(i));
  }

 private:
  const int shards_;
  const size_t count_;
  float* const sums_;
};

}  // namespace caffe
