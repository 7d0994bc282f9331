#include "engine/cpu/unfolding_convolver.hpp"

#include <cstring>

#include "engine/cpu/product.hpp"

namespace caffe {

constexpr int kTilePixels = 16;

UnfoldingConvolver::UnfoldingConvolver(const BlockShape& shape)
    : shape_(shape),
      outputs_(shape.convolved.channels),
      width_(PanelWidth(outputs_)),
      columns_(shape.kernel * shape.kernel * shape.input.channels),
      pitch_(CeilDivide(columns_, kChannelStep) * kChannelStep | kChannelStep),
      batch_(columns_ < 64 ? 3 : 6) {}

int UnfoldingConvolver::TapOf(int column) const {
  const int channels = shape_.input.channels;
  return column % channels * shape_.kernel * shape_.kernel + column / channels;
}

template <typename Visit>
void UnfoldingConvolver::ForEachRun(Range tiles, const Visit& visit) const {
  const ImageShape in = shape_.input, out = shape_.convolved;
  const int kernel = shape_.kernel, stride = shape_.stride, pad = shape_.pad;
  const int across = CeilDivide(out.width, 4), down = CeilDivide(out.height, 4);
  for (int t = 0; t < tiles.count; ++t) {
    const int tile = tiles.first + t, top = tile / across % down * 4, left = tile % across * 4;
    const size_t first_line = size_t(tile / across / down) * in.height;
    for (int x = 0; x < std::min(4, out.width - left); ++x) {
      const int window_left = (left + x) * stride - pad, from = std::max(window_left, 0);
      const int length = (std::min(window_left + kernel, in.width) - from) * in.channels;
      for (int y = 0; y < std::min(4, out.height - top) && length > 0; ++y) {
        const int window_top = (top + y) * stride - pad;
        const size_t row = size_t(t * kTilePixels + 4 * y + x) * pitch_;
        for (int line = std::max(window_top, 0); line < std::min(window_top + kernel, in.height);
             ++line) {
          visit(row + ((line - window_top) * kernel + from - window_left) * in.channels,
                ((first_line + line) * in.width + from) * in.channels, length);
        }
      }
    }
  }
}

void UnfoldingConvolver::Unfold(const float* input, Range tiles, float* rows) const {
  std::fill_n(rows, tiles.count * kTilePixels * pitch_, 0.f);
  ForEachRun(tiles, [&](size_t in_rows, size_t in_input, int length) {
    // A colour image's 3 x 3 window has runs too short to be worth a call.
    if (length == 9) return void(std::memcpy(rows + in_rows, input + in_input, 9 * sizeof(float)));
    std::memcpy(rows + in_rows, input + in_input, length * sizeof(float));
  });
}

void UnfoldingConvolver::Pack(const float* weights) {
  float* filters = filters_.Reserve<float>(size_t(outputs_) * columns_);
#pragma omp parallel for
  for (int column = 0; column < columns_; ++column) {
    const float* taps = weights + TapOf(column);
    for (int first = 0; first < outputs_; first += width_) {
      float* row = filters + size_t(first) * columns_ + column * width_;
      for (int o = 0; o < width_; ++o) row[o] = taps[size_t(first + o) * columns_];
    }
  }
}

void UnfoldingConvolver::Forward(const void* input, const float* bias, void* output) {
  const TiledImage result = TiledOutput(shape_, output, &gates_);
  const int tile_count = TileCount(shape_.convolved), pixels = batch_ * kTilePixels;
  const size_t own_size = size_t(pixels) * (pitch_ + width_);
  float* const memory = ScratchFor(kTiles, omp_get_max_threads() * own_size);
  const Product multiply({pixels, width_, columns_, pitch_, width_, width_});
#pragma omp parallel for
  for (int batch = 0; batch < CeilDivide(tile_count, batch_); ++batch) {
    const Range tiles = Piece(tile_count, batch_, batch);
    float* const rows = memory + omp_get_thread_num() * own_size;
    const TileBuffer products{rows + pixels * pitch_, size_t(width_), size_t(kTilePixels * width_)};
    Unfold(static_cast<const float*>(input), tiles, rows);
    for (int first = 0; first < outputs_; first += width_) {
      const float* filters = filters_.get<float>() + size_t(first) * columns_;
      multiply(rows, filters, products.values, filters + columns_ * width_);
      Vectors().write_pixels(products, tiles, {first, width_}, bias, result);
    }
  }
}

void UnfoldingConvolver::Backward(const void* input, const float* weights, const void*,
                                  void* output_diff, void* input_diff,
                                  GradientTarget weight_gradient, GradientTarget bias_gradient) {
  const TiledImage diff = TiledOutput(shape_, output_diff, &gates_);
  const int sample_tiles = TileCount(shape_.convolved) / shape_.input.samples;
  const size_t sample_size = shape_.input.count() / shape_.input.samples;
  const int diff_pitch = outputs_ | kChannelStep;
  const size_t own_size = size_t(batch_) * kTilePixels * (pitch_ + diff_pitch);
  float* const memory = ScratchFor(kTiles, omp_get_max_threads() * own_size);
  const ShardSums bias_sums(kBiasSums, outputs_);
  const ShardSums filter_sums(kFilterSums, size_t(columns_) * outputs_);
  float* const folded = static_cast<float*>(input_diff);
  float* const by_output = ScratchFor(kFilters, size_t(outputs_) * pitch_);  // outputs x pitch
  std::vector<int> taps(columns_);
  for (int column = 0; column < columns_; ++column) taps[column] = TapOf(column);

#pragma omp parallel
  {
#pragma omp for
    for (size_t o = 0; o < outputs_; ++o) {
      for (int c = 0; c < columns_; ++c)
        by_output[o * pitch_ + c] = weights[o * columns_ + taps[c]];
    }
    const auto add_sample = [&](int shard, int sample) {
      if (folded) std::fill_n(folded + sample * sample_size, sample_size, 0.f);
      float* const rows = memory + omp_get_thread_num() * own_size;
      const TileBuffer diffs{rows + batch_ * kTilePixels * pitch_, size_t(diff_pitch),
                             size_t(kTilePixels * diff_pitch)};
      for (int batch = 0; batch < CeilDivide(sample_tiles, batch_); ++batch) {
        Range tiles = Piece(sample_tiles, batch_, batch);
        tiles.first += sample * sample_tiles;
        const int pixels = tiles.count * kTilePixels;
        Vectors().read_pixels(diff, tiles, {0, outputs_}, diffs, bias_sums.of(shard));
        if (weight_gradient.values) {
          Unfold(static_cast<const float*>(input), tiles, rows);
          const Product multiply(
              {columns_, outputs_, pixels, pitch_, diff_pitch, outputs_, true, true});
          multiply(rows, diffs.values, filter_sums.of(shard), diffs.values);
        }
        if (!folded) continue;
        for (int panel = 0; panel < CeilDivide(columns_, 64); ++panel) {
          const Range own = Piece(columns_, 64, panel);
          Product({pixels, own.count, outputs_, diff_pitch, pitch_, pitch_})(
              diffs.values, by_output + own.first, rows + own.first, by_output + own.first + 64);
        }
        ForEachRun(tiles, [&](size_t in_rows, size_t in_input, int length) {
          for (int i = 0; i < length; ++i) folded[in_input + i] += rows[in_rows + i];
        });
      }
    };
    // Windows overlap, so each shard has whole samples.
#pragma omp for
    for (int shard = 0; shard < Shards(); ++shard) {
      const Range own =
          Piece(shape_.input.samples, CeilDivide(shape_.input.samples, Shards()), shard);
      for (int i = 0; i < own.count; ++i) add_sample(shard, own.first + i);
    }
#pragma omp for
    for (size_t c = 0; c < (weight_gradient.values ? columns_ : 0); ++c) {
      for (size_t o = 0; o < outputs_; ++o) {
        weight_gradient.Put(o * columns_ + taps[c], filter_sums.Total(c * outputs_ + o));
      }
    }
  }
  bias_sums.PutInto(bias_gradient);
}

}  // namespace caffe
