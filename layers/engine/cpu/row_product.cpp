#include "engine/cpu/row_product.hpp"

#include "engine/cpu/product.hpp"

namespace caffe {
namespace {

constexpr int kLineBytes = 64;
// The depth taken at a time, so that a panel's share of it stays near the core.
constexpr int kPieceWords = 256;

void Fetch(const char* memory, size_t bytes) {
  for (size_t i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(memory + i, 0, 2);
}

}  // namespace

int BlockRows(const Panels& right) { return (right.words > 1024 ? 4 : 8) * kStripRows; }

void MultiplyRows(const ValueType& type, const Rows& left, const Panels& right, Range panels,
                  float* scratch, const RowCode& output_code, const Blend& blend, int first_row,
                  Upcoming upcoming) {
  const int width = right.width, strips = CeilDivide(left.count, kStripRows);
  const int pieces = CeilDivide(right.words, kPieceWords),
            piece_words = CeilDivide(right.words, pieces);
  const int per_word = sizeof(float) / type.bytes(), output_bytes = output_code.value_bytes;
  const size_t share =
      CeilDivide(CeilDivide(upcoming.bytes, kLineBytes), panels.count * pieces * strips) *
      kLineBytes;
  for (int panel = panels.first; panel < panels.first + panels.count; ++panel) {
    for (int piece = 0; piece < pieces; ++piece) {
      const Range words = Piece(right.words, piece_words, piece);
      const float* const filters = right.of(panel) + words.first * width;
      const bool last = piece + 1 == pieces;
      const auto product = [&](int rows) {
        return Product({rows, width, words.count * per_word, left.pitch, width, width, piece > 0,
                        false, type.is_bf16()});
      };
      const Product whole = product(kStripRows);
      for (int strip = 0; strip < strips; ++strip) {
        const Range rows = Piece(left.count, kStripRows, strip);
        for (int row = 0; last && row < rows.count; ++row) {
          const size_t at =
              (size_t(first_row + rows.first + row) * blend.channels + panel * width) *
              output_bytes;
          Fetch(static_cast<const char*>(blend.output) + at, width * output_bytes);
          if (blend.other && blend.other != blend.output) {
            Fetch(static_cast<const char*>(blend.other) + at, width * output_bytes);
          }
        }
        const size_t fetched = std::min(share, upcoming.bytes);
        Fetch(upcoming.memory, fetched);
        upcoming = {upcoming.memory + fetched, upcoming.bytes - fetched};
        // One piece leaves nothing to keep, so its products can stay in the nearest cache.
        float* const products = scratch + (pieces > 1 ? rows.first * width : 0);
        (rows.count == kStripRows ? whole : product(rows.count))(
            type.At(left.values, size_t(rows.first) * left.pitch + words.first * per_word), filters,
            products, filters + words.count * width);
        if (!last) continue;
        output_code.blend_products(products, width, blend, {first_row + rows.first, rows.count},
                                   {panel * width, width});
      }
    }
  }
}

}  // namespace caffe
