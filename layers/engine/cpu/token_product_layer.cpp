#include "engine/cpu/token_product_layer.hpp"

#include "engine/cpu/panel_product.hpp"
#include "engine/shadows.hpp"

namespace caffe {
namespace {

constexpr int kBlockRows = 192;

struct Left {
  const float* values;
  int rows, depth;
  bool transposed;  // Stored as depth x rows.
  int block_rows;
};

// Copies some rows in the form that the product takes, and follows them with zeros.
void Gather(const Left& left, Range rows, bool narrow, float* block) {
  const size_t depth = left.depth, count = left.block_rows * depth;
  if (left.transposed) {
    Vectors().transpose(depth, rows.count, left.values + rows.first, left.rows, block, depth);
  } else {
    std::copy_n(left.values + rows.first * depth, rows.count * depth, block);
  }
  const size_t padded = CeilDivide(count, kChannelStep) * kChannelStep;
  std::fill(block + rows.count * depth, block + padded, 0.f);
  if (narrow) TokenLoops().finish({1, int(padded), block, 0, {block, 0, true}});
}

// out = or += left times right, on every thread.
void Multiply(NetParameter::Precision precision, const Left& left, const PanelProduct::Right& right,
              int columns, GradientTarget out) {
  PanelProduct product({precision, left.block_rows, left.depth, columns,
                        PanelProduct::UsualWidth(precision, left.depth)});
  product.Pack(right, ScratchFor(kFilters, product.packed_floats()));
  const ThreadScratch gathered(kTiles, size_t(left.block_rows) * left.depth),
      scratch(kProducts, product.scratch_floats());
  const bool narrow = precision == NetParameter::BF16;
  const int blocks = CeilDivide(left.rows, left.block_rows), panels = product.panels();
  const int groups = std::min(CeilDivide(2 * omp_get_max_threads(), blocks), panels);
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int block = 0; block < blocks; ++block) {
    for (int group = 0; group < groups; ++group) {
      const Range rows = Piece(left.rows, left.block_rows, block);
      const bool as_it_lies = !narrow && !left.transposed && rows.count == left.block_rows;
      if (!as_it_lies) Gather(left, rows, narrow, gathered.own());
      const float* const values =
          as_it_lies ? left.values + size_t(rows.first) * left.depth : gathered.own();
      for (int panel = panels * group / groups; panel < panels * (group + 1) / groups; ++panel) {
        Epilogue epilogue = product.Multiply(values, nullptr, panel, scratch.own());
        float* const target =
            out.values + size_t(rows.first) * columns + product.ColumnsOf(panel).first;
        epilogue.rows = rows.count;
        epilogue.out = {target, columns, false};
        if (out.add) epilogue.residual = target;
        TokenLoops().finish(epilogue);
      }
    }
  }
}

void SumColumns(const float* values, int rows, int columns, GradientTarget sums) {
  constexpr int kSlice = 256;
#pragma omp parallel for
  for (int slice = 0; slice < CeilDivide(columns, kSlice); ++slice) {
    const Range own = Piece(columns, kSlice, slice);
    float sum[kSlice] = {};
    for (size_t row = 0; row < rows; ++row) {
      for (int c = 0; c < own.count; ++c) sum[c] += values[row * columns + own.first + c];
    }
    for (int c = 0; c < own.count; ++c) sums.Put(own.first + c, sum[c]);
  }
}

}  // namespace

bool TokenProductLayer::IsCovered() const {
  return M_ && K_ % kChannelStep == 0 && N_ % kChannelStep == 0;
}

void TokenProductLayer::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  if (!IsCovered()) return InnerProductLayer::Forward_cpu(bottom, top);
  const float* const bias = bias_term_ ? blobs_[1]->cpu_data() : nullptr;
  Multiply(precision_, {bottom[0]->cpu_data(), M_, K_, false, bottom[0]->shape(1)},
           {blobs_[0]->cpu_data(), 1, size_t(K_), bias}, N_, {top[0]->mutable_cpu_data()});
}

void TokenProductLayer::Backward_cpu(const Blobs& top, const std::vector<bool>& down,
                                     const Blobs& bottom) {
  if (!IsCovered()) return InnerProductLayer::Backward_cpu(top, down, bottom);
  const float* const diff = top[0]->cpu_diff();
  if (param_propagate_down(1)) SumColumns(diff, M_, N_, GradientOf(blobs_[1].get(), Caffe::CPU));
  if (param_propagate_down(0)) {
    Multiply(precision_, {diff, N_, M_, true, std::min(N_, kBlockRows)},
             {bottom[0]->cpu_data(), size_t(K_), 1}, K_, GradientOf(blobs_[0].get(), Caffe::CPU));
  }
  if (down[0]) {
    Multiply(precision_, {diff, M_, N_, false, bottom[0]->shape(1)},
             {blobs_[0]->cpu_data(), size_t(K_), 1}, K_, {bottom[0]->mutable_cpu_diff()});
  }
}

}  // namespace caffe
