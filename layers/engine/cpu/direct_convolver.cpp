#include "engine/cpu/direct_convolver.hpp"

#include <cstring>
#include <numeric>

#include "engine/cpu/product.hpp"

namespace caffe {
namespace {

// Calls work(rows, panels) in parallel. Where rows are few, the threads share the panels instead.
template <typename Work>
void ForEachBlock(int rows, const Panels& right, const Work& work) {
  const int block_rows = BlockRows(right), blocks = CeilDivide(rows, block_rows);
  const int groups = std::min(CeilDivide(8 * omp_get_max_threads(), blocks), right.count);
#pragma omp parallel for collapse(2) schedule(guided)
  for (int group = 0; group < groups; ++group) {
    for (int block = 0; block < blocks; ++block) {
      const int first = right.count * group / groups, end = right.count * (group + 1) / groups;
      work(Piece(rows, block_rows, block), Range{first, end - first});
    }
  }
}

// Most runs are a few vectors long, or less, and not worth a call.
inline void CopyRun(const char* from, char* to, size_t bytes) {
  constexpr size_t kChunk = 16;
  if (bytes < kChunk || bytes > 8 * kChunk) return void(std::memcpy(to, from, bytes));
  for (size_t i = 0; i + kChunk < bytes; i += kChunk) std::memcpy(to + i, from + i, kChunk);
  std::memcpy(to + bytes - kChunk, from + bytes - kChunk, kChunk);
}

}  // namespace

DirectConvolver::DirectConvolver(const BlockShape& shape, const ValueType& type)
    : shape_(shape),
      type_(type),
      pixels_(shape.convolved.pixels()),
      outputs_(shape.convolved.channels),
      columns_(shape.kernel * shape.kernel * shape.input.channels),
      padded_(CeilDivide(columns_, kChannelStep) * kChannelStep),
      pitch_(type.OddPitch(padded_)),
      pointwise_(shape.kernel == 1 && shape.stride == 1 && shape.pad == 0 && padded_ == columns_),
      filters_(type, columns_, outputs_) {}

template <typename Visit>
void DirectConvolver::ForEachRun(Range pixels, int pitch, const Visit& visit) const {
  const ImageShape in = shape_.input, out = shape_.convolved;
  const int kernel = shape_.kernel, stride = shape_.stride, pad = shape_.pad;
  int x = pixels.first % out.width, y = pixels.first / out.width % out.height;
  size_t first_line = size_t(pixels.first / out.width / out.height) * in.height;
  for (size_t row = 0; row < pixels.count; ++row) {
    const int left = x * stride - pad, top = y * stride - pad, from = std::max(left, 0);
    const int length = (std::min(left + kernel, in.width) - from) * in.channels;
    for (int line = std::max(top, 0); length > 0 && line < std::min(top + kernel, in.height);
         ++line) {
      visit(row * pitch + ((line - top) * kernel + from - left) * in.channels,
            ((first_line + line) * in.width + from) * in.channels, length);
    }
    if (++x < out.width) continue;
    x = 0;
    if (++y == out.height) y = 0, first_line += in.height;
  }
}

Rows DirectConvolver::Windows(const void* input, Range pixels, float* scratch) const {
  if (pointwise_) return {type_.At(input, size_t(pixels.first) * columns_), pixels.count, columns_};
  if (shape_.pad || padded_ > columns_)
    std::fill_n(scratch, pixels.count * type_.Words(pitch_), 0.f);
  const size_t bytes = type_.bytes();
  const char* const from = static_cast<const char*>(input);
  char* const to = reinterpret_cast<char*>(scratch);
  ForEachRun(pixels, pitch_, [=](size_t in_rows, size_t in_input, int length) {
    CopyRun(from + in_input * bytes, to + in_rows * bytes, length * bytes);
  });
  return {scratch, pixels.count, pitch_};
}

Rows DirectConvolver::FiltersAsRows(const float* weights, Range outputs, float* scratch) const {
  weights += size_t(outputs.first) * columns_;
  const int channels = shape_.input.channels, taps = columns_ / channels;
  const bool in_order = taps == 1 && padded_ == columns_;
  if (in_order && !type_.is_bf16()) return {weights, outputs.count, columns_};
  std::vector<float> ordered(in_order ? 0 : padded_);
  for (size_t o = 0; o < outputs.count; ++o, weights += columns_) {
    for (int tap = 0; !in_order && tap < taps; ++tap) {
      for (int c = 0; c < channels; ++c) ordered[tap * channels + c] = weights[c * taps + tap];
    }
    type_.rows.narrow(padded_, in_order ? weights : ordered.data(), type_.At(scratch, o * pitch_));
  }
  return {scratch, outputs.count, pitch_};
}

void DirectConvolver::Pack(const float* weights) {
  filters_.memory = filter_memory_.Reserve<float>(filters_.size());
  const int width = filters_.width;
  const ThreadScratch scratch(kTiles, width * type_.Words(pitch_));
#pragma omp parallel for
  for (int panel = 0; panel < filters_.count; ++panel) {
    const Rows rows = FiltersAsRows(weights, {panel * width, width}, scratch.own());
    Vectors().transpose(width, filters_.words, static_cast<const float*>(rows.values),
                        type_.Words(rows.pitch), filters_.of(panel), width);
  }
}

void DirectConvolver::Forward(const void* input, const float* bias, const void* residual,
                              void* output) {
  Blend blend{pixels_, outputs_, nullptr, output};
  blend.shift = bias;
  blend.other = residual;
  blend.relu = shape_.relu;
  if (shape_.relu && shape_.trains)
    blend.new_gates = gates_.Reserve<Gates>(shape_.convolved.gate_count());
  const int block_rows = BlockRows(filters_);
  const ThreadScratch windows(kTiles, block_rows * type_.Words(pitch_));
  const ThreadScratch products(kProducts, block_rows * filters_.width);
  ForEachBlock(pixels_, filters_, [&](Range pixels, Range panels) {
    const Rows rows = Windows(input, pixels, windows.own());
    const size_t size = pointwise_ ? size_t(pixels.count) * columns_ : 0;
    MultiplyRows(type_, rows, filters_, panels, products.own(), type_.rows, blend, pixels.first,
                 {type_.At(rows.values, size), size * type_.bytes()});
  });
}

void DirectConvolver::Backward(const void* input, const float* weights, const void*,
                               void* output_diff, void* input_diff, GradientTarget weight_gradient,
                               GradientTarget bias_gradient) {
  const Blend diff{pixels_, outputs_, output_diff, nullptr, gates_.get<Gates>()};
  // These first, since the input's diff may overwrite the input.
  if (weight_gradient.values || bias_gradient.values) {
    SumGradients(input, diff, weight_gradient, bias_gradient);
  }
  if (input_diff) Propagate(weights, diff, input_diff);
}

// diff^T windows. Each task has a slice of the outputs and, where slices are few, a share of the
// pixels.
void DirectConvolver::SumGradients(const void* input, const Blend& diff,
                                   GradientTarget weight_gradient,
                                   GradientTarget bias_gradient) const {
  constexpr int kSlice = 256;
  const int block_rows = 16 * kStripRows * (type_.is_bf16() ? 2 : 1),
            block_words = type_.Words(block_rows);
  const int slices = CeilDivide(outputs_, kSlice), blocks = CeilDivide(pixels_, block_rows);
  const int shares = std::min(Shards() / std::gcd(Shards(), slices), blocks);
  const int width = PanelWidth(padded_), diff_pitch = type_.OddPitch(std::min(outputs_, kSlice));
  const size_t size = size_t(outputs_) * padded_;
  const ShardSums bias_sums(kBiasSums, outputs_);
  float* const sums = ScratchFor(kFilterSums, shares * size);  // shares x panels x outputs x width
  const ThreadScratch windows(kTiles, pointwise_ ? 0 : block_rows * type_.Words(pitch_));
  const ThreadScratch operands(
      kProducts, block_words * (diff_pitch + 2 * kSlice + width) + kSlice * kChannelStep);

  const auto add_block = [&](int share, Range outputs, Range pixels, bool add) {
    float* const right = operands.own();
    float* const gated = right + block_words * width;
    type_.rows.copy_gated(diff, pixels, outputs, gated, diff_pitch, bias_sums.of(share));
    if (!weight_gradient.values) return;
    Product::Shape shape{outputs.count, width, pixels.count, diff_pitch, width, width, add, true};
    const float* left = gated;
    if (type_.is_bf16()) {  // Whose kernels cannot read a transposed operand.
      const int words = type_.Words(pixels.count), pitch = type_.OddPitch(block_rows);
      float *const paired = gated + block_words * diff_pitch, *const turned =
                                                                  paired + block_words * kSlice;
      type_.rows.pack_right(pixels.count, outputs.count, gated, diff_pitch, paired);
      Vectors().transpose(words, outputs.count, paired, outputs.count, turned, type_.Words(pitch));
      shape = {outputs.count, width, 2 * words, pitch, width, width, add, false, true};
      left = turned;
    }
    const Product multiply(shape);
    const Rows rows = Windows(input, pixels, windows.own());
    for (size_t column = 0; column < padded_; column += width) {
      type_.rows.pack_right(rows.count, width, type_.At(rows.values, column), rows.pitch, right);
      multiply(left, right, sums + share * size + column * outputs_ + outputs.first * width, right);
    }
  };

  const int channels = shape_.input.channels, taps = columns_ / channels;
#pragma omp parallel
  {
#pragma omp for collapse(2)
    for (int share = 0; share < shares; ++share) {
      for (int slice = 0; slice < slices; ++slice) {
        const int first = blocks * share / shares, end = blocks * (share + 1) / shares;
        for (int block = first; block < end; ++block) {
          add_block(share, Piece(outputs_, kSlice, slice), Piece(pixels_, block_rows, block),
                    block > first);
        }
      }
    }
    std::vector<float> total(padded_);
#pragma omp for
    for (size_t o = 0; o < (weight_gradient.values ? outputs_ : 0); ++o) {
      for (size_t column = 0; column < padded_; column += width) {
        const float* const own = sums + column * outputs_ + o * width;
        std::copy_n(own, width, &total[column]);
        for (int share = 1; share < shares; ++share) {
          for (int i = 0; i < width; ++i) total[column + i] += own[share * size + i];
        }
      }
      for (int c = 0; taps == 1 && c < channels; ++c)
        weight_gradient.Put(o * columns_ + c, total[c]);
      for (int c = 0; taps > 1 && c < channels; ++c) {
        for (int tap = 0; tap < taps; ++tap) {
          weight_gradient.Put(o * columns_ + c * taps + tap, total[tap * channels + c]);
        }
      }
    }
  }
  bias_sums.PutInto(bias_gradient);
}

// diff x filters gives each window's diff.
void DirectConvolver::Propagate(const float* weights, const Blend& diff, void* input_diff) const {
  Panels right(type_, outputs_, padded_);
  right.memory = ScratchFor(kFilters, right.size());
  const ThreadScratch filters(kTiles, kChannelStep * type_.Words(pitch_));
#pragma omp parallel for
  for (int first = 0; first < outputs_; first += kChannelStep) {
    const Rows rows = FiltersAsRows(weights, {first, kChannelStep}, filters.own());
    for (int panel = 0; panel < right.count; ++panel) {
      type_.rows.pack_right(rows.count, right.width, type_.At(rows.values, panel * right.width),
                            rows.pitch, right.of(panel) + type_.Words(first) * right.width);
    }
  }

  const int block_rows = BlockRows(right), diff_pitch = type_.OddPitch(outputs_);
  const ThreadScratch gated(kTiles, block_rows * type_.Words(diff_pitch));
  const ThreadScratch products(kProducts, block_rows * right.width);
  const auto multiply = [&](Range pixels, Range panels, const RowCode& code, const Blend& blend,
                            int first_row) {
    Rows rows{type_.At(diff.input, size_t(pixels.first) * outputs_), pixels.count, outputs_};
    const size_t size = size_t(pixels.count) * outputs_;
    const Upcoming next{type_.At(rows.values, size), size * type_.bytes()};
    if (diff.gates) {
      type_.rows.copy_gated(diff, pixels, {0, outputs_}, gated.own(), diff_pitch, nullptr);
      rows = {gated.own(), pixels.count, diff_pitch};
    }
    MultiplyRows(type_, rows, right, panels, products.own(), code, blend, first_row, next);
  };
  if (pointwise_) {
    return ForEachBlock(pixels_, right, [&](Range pixels, Range panels) {
      multiply(pixels, panels, type_.rows, {pixels_, columns_, nullptr, input_diff}, pixels.first);
    });
  }

  // Windows overlap, so each task has a whole sample, and adds its windows' diffs up as floats.
  const int sample_pixels = pixels_ / shape_.input.samples;
  const size_t sample_size = shape_.input.count() / shape_.input.samples;
  const ThreadScratch folding(kFilterSums, size_t(block_rows) * padded_ + sample_size);
#pragma omp parallel for
  for (int sample = 0; sample < shape_.input.samples; ++sample) {
    float *const windows = folding.own(), *const folded = windows + size_t(block_rows) * padded_;
    std::fill_n(folded, sample_size, 0.f);
    const int own = sample * sample_pixels, end = own + sample_pixels;
    for (int first = own - own % kStripRows; first < end; first += block_rows) {
      const int count = std::min(block_rows, end - first), foreign = std::max(own - first, 0);
      multiply({first, count}, {0, right.count}, FloatRows(), {count, padded_, nullptr, windows},
               0);
      ForEachRun({first + foreign - own, count - foreign}, padded_,
                 [&](size_t in_rows, size_t in_input, int length) {
                   const float* const run = windows + foreign * padded_ + in_rows;
#pragma omp simd
                   for (int i = 0; i < length; ++i) folded[in_input + i] += run[i];
                 });
    }
    type_.rows.narrow(sample_size, folded, type_.At(input_diff, sample * sample_size));
  }
}

}  // namespace caffe
