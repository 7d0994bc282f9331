// Compiled once for each instruction set and type, which INSTRUCTION_SET puts into the name of its
// table.
#include "engine/cpu/vector_code.hpp"

#include "engine/cpu/values.hpp"
#include "engine/cpu/winograd_math.hpp"

#define INLINED __attribute__((always_inline))

namespace caffe {
namespace {

// Where a tile is. Rows and columns are counted from its corner, and may lie outside it.
template <bool kPool>
struct Tile {
  HOST_DEVICE Tile(const TiledImage& image, int tile) : channels(image.channels) {
    across = (image.width + 3) / 4;
    const int down = (image.height + 3) / 4;
    left = tile % across * 4, top = tile / across % down * 4;
    columns = image.width - left, rows = image.height - top;
    const ptrdiff_t width = (image.width + kPool) >> kPool,
                    height = (image.height + kPool) >> kPool;
    row_pitch = width * channels;
    corner = static_cast<Value*>(image.values) +
             (tile / across / down * height + (top >> kPool)) * row_pitch +
             (left >> kPool) * channels;
    gates = image.gates ? image.gates + tile * channels : nullptr;
  }
  HOST_DEVICE bool Has(int y, int x) const {
    return (y < 0 ? top > 0 : y < rows) && (x < 0 ? left > 0 : x < columns);
  }
  HOST_DEVICE Value* Pixel(int y, int x) const {
    return corner + (y >> kPool) * row_pitch + (x >> kPool) * channels;
  }
  HOST_DEVICE int32_t* Gates(int y, int x) const {
    return gates + ((y >> 2) * across + (x >> 2)) * channels;
  }
  static HOST_DEVICE int Gate(int y, int x) { return 1 << (4 * (y & 3) + (x & 3)); }

  ptrdiff_t channels, row_pitch;
  int across, left, top, columns, rows;
  Value* corner;
  int32_t* gates;
};

template <typename Transform, bool kGated, bool kPool>
void ReadTiles(const TiledImage& image, Range tiles, Range channels, TileBuffer out, float* sums) {
  constexpr int kBorder = (Transform::kIn - 4) / 2;
  const float share = image.average ? 0.25f : 1;
  for (int t = 0; t < tiles.count; ++t) {
    const Tile<kPool> tile(image, tiles.first + t);
    for (int i = 0; i < channels.count; i += kLanes) {
      const int c = channels.first + i;
      float* const target = out.values + t * out.tile_pitch + i;
      Floats sum{};
      TransformSquare<Transform>(
          [&](int y, int x) INLINED -> Floats {
            y -= kBorder, x -= kBorder;
            if (!tile.Has(y, x)) return Floats{};
            if (x >= kBorder) __builtin_prefetch(tile.Pixel(y, x + 4) + c);  // The next tile's.
            Floats value = Load(tile.Pixel(y, x) + c);
            if (kPool) value *= share;
            if (kGated) value = (At(tile.Gates(y, x) + c) & tile.Gate(y, x)) != 0 ? value : 0;
            if (y >= 0 && y < 4 && x >= 0 && x < 4) sum += value;
            return value;
          },
          [&](int y, int x, Floats value)
              INLINED { At(target + (y * Transform::kOut + x) * out.place_pitch) = value; });
      if (sums) At(sums + c) += sum;
    }
  }
}

template <typename Transform>
void Read(const TiledImage& image, Range tiles, Range channels, const TileBuffer& out,
          float* sums) {
  (image.pool    ? ReadTiles<Transform, true, true>
   : image.gates ? ReadTiles<Transform, true, false>
                 : ReadTiles<Transform, false, false>)(image, tiles, channels, out, sums);
}

enum class Ending { kPlain, kResidual, kMax, kAverage };

template <Ending kEnding, bool kGated>
void WriteTiles(TileBuffer in, Range tiles, Range channels, const float* bias,
                const TiledImage image) {
  constexpr bool kPool = kEnding == Ending::kMax || kEnding == Ending::kAverage;
  constexpr int kSide = kPool ? 2 : 1;
  const float floor = image.relu ? 0 : -__builtin_inff();
  for (int t = 0; t < tiles.count; ++t) {
    const Tile<kPool> tile(image, tiles.first + t);
    for (int i = 0; i < channels.count; i += kLanes) {
      const int c = channels.first + i;
      const float* const source = in.values + t * in.tile_pitch + i;
      const Floats offset = bias ? At(bias + c) : Floats{};
      Floats sums[4][4];
      TransformSquare<OutputTransform>(
          [&](int y, int x) INLINED { return At(source + (y * 6 + x) * in.place_pitch); },
          [&](int y, int x, Floats value) INLINED { sums[y][x] = value; });
      Bits gates{};
#pragma GCC unroll 16
      for (int window = 0; window < 16 / kSide / kSide; ++window) {
        const int top = window / (4 / kSide) * kSide, left = window % (4 / kSide) * kSide;
        if (!tile.Has(top, left)) continue;
        Value* const target = tile.Pixel(top, left) + c;
        Floats result = kEnding == Ending::kAverage ? Floats{} : sums[top][left];
        Bits winner = Bits{} + tile.Gate(top, left);
#pragma GCC unroll 4
        for (int place = kEnding == Ending::kMax; kPool && place < 4; ++place) {
          const int y = top + place / 2, x = left + place % 2;
          if (kEnding == Ending::kAverage) {
            const Floats value = sums[y][x] + offset;
            gates |= value > floor ? Bits{} + tile.Gate(y, x) : 0;
            result += 0.25f * (floor > value ? floor : value);
          } else if (tile.Has(y, x)) {
            winner = sums[y][x] > result ? tile.Gate(y, x) : winner;
            result = sums[y][x] > result ? sums[y][x] : result;
          }
        }
        if (kEnding == Ending::kResidual) {
          const Value* const residual = static_cast<const Value*>(image.residual) +
                                        (target - static_cast<Value*>(image.values));
          __builtin_prefetch(residual + 4 * tile.channels);  // The next tile's.
          result += Load(residual);
        }
        if (kEnding != Ending::kAverage) {
          result += offset;
          gates |= result > floor ? winner : 0;
          result = floor > result ? floor : result;
        }
        // An image is far larger than the cache, and is not read again until all of it is written.
        kEnding == Ending::kResidual ? Store(result, target) : Stream(result, target);
      }
      if (kGated) At(tile.gates + c) = gates;
    }
  }
  FinishStreams();
}

template <Ending kEnding>
void WriteEnding(const TileBuffer& in, Range tiles, Range channels, const float* bias,
                 const TiledImage& image) {
  (image.gates ? WriteTiles<kEnding, true> : WriteTiles<kEnding, false>)(in, tiles, channels, bias,
                                                                         image);
}

void Write(const TileBuffer& in, Range tiles, Range channels, const float* bias,
           const TiledImage& image) {
  if (image.residual) return WriteTiles<Ending::kResidual, false>(in, tiles, channels, bias, image);
  (image.average ? WriteEnding<Ending::kAverage>
   : image.pool  ? WriteEnding<Ending::kMax>
                 : WriteEnding<Ending::kPlain>)(in, tiles, channels, bias, image);
}

// Calls visit(first tap of the first lane, its place in the buffer) for each group of filters.
template <typename Visit>
HOST_DEVICE void ForEachFilter(const Filters& filters, Range inputs, Range outputs,
                               const TileBuffer& buffer, const Visit& visit) {
  for (int i = 0; i < inputs.count; ++i) {
    for (int o = 0; o < outputs.count; o += kLanes) {
      visit(filters.values + (inputs.first + i) * filters.input_pitch +
                (outputs.first + o) * filters.output_pitch,
            buffer.values + i * buffer.tile_pitch + o);
    }
  }
}

void TransformFilters(const Filters& filters, Range inputs, Range outputs, const TileBuffer& out) {
  ForEachFilter(filters, inputs, outputs, out, [&](const float* taps, float* target) INLINED {
    float by_tap[9][kLanes];
    for (int lane = 0; lane < kLanes; ++lane, taps += filters.output_pitch) {
      for (int tap = 0; tap < 9; ++tap) by_tap[tap][lane] = taps[tap];
    }
    TransformSquare<FilterTransform>(
        [&](int y, int x)
            INLINED -> Floats { return At(by_tap[filters.turned ? 8 - 3 * y - x : 3 * y + x]); },
        [&](int y, int x, Floats value)
            INLINED { At(target + (6 * y + x) * out.place_pitch) = value; });
  });
}

void AddFilterGradients(const TileBuffer& in, int copies, size_t copy_pitch, Range inputs,
                        Range outputs, const Filters& filters) {
  ForEachFilter(filters, inputs, outputs, in, [&](float* taps, const float* source) INLINED {
    float by_tap[9][kLanes] = {};
    for (int copy = 0; copy < copies; ++copy, source += copy_pitch) {
      TransformSquare<FilterGradientTransform>(
          [&](int y, int x) INLINED { return At(source + (6 * y + x) * in.place_pitch); },
          [&](int y, int x, Floats value)
              INLINED { At(by_tap[filters.turned ? 8 - 3 * y - x : 3 * y + x]) += value; });
    }
    for (int lane = 0; lane < kLanes; ++lane, taps += filters.output_pitch) {
      for (int tap = 0; tap < 9; ++tap) taps[tap] += by_tap[tap][lane];
    }
  });
}

// Interleaving a square's upper and lower halves, once for each bit of kLanes, transposes it.
HOST_DEVICE void TransposeSquare(const float* in, size_t in_pitch, float* out, size_t out_pitch) {
  Bits interleave;
  for (int lane = 0; lane < kLanes; ++lane) interleave[lane] = lane / 2 + lane % 2 * kLanes;
  Floats rows[kLanes], mixed[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = At(in + i * in_pitch);
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes; bit *= 2) {
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = __builtin_shuffle(rows[i], rows[i + kLanes / 2], interleave);
      mixed[2 * i + 1] = __builtin_shuffle(rows[i], rows[i + kLanes / 2], interleave + kLanes / 2);
    }
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < kLanes; ++i) At(out + i * out_pitch) = rows[i];
}

void Transpose(int rows, int columns, const float* in, size_t in_pitch, float* out,
               size_t out_pitch) {
  const int whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  // Along the side whose pitch is the larger, so that its lines are met in order.
  const bool along_rows = in_pitch > out_pitch;
  for (int i = 0; i < (along_rows ? whole_rows : whole_columns); i += kLanes) {
    for (int j = 0; j < (along_rows ? whole_columns : whole_rows); j += kLanes) {
      const int y = along_rows ? i : j, x = along_rows ? j : i;
      TransposeSquare(in + y * in_pitch + x, in_pitch, out + x * out_pitch + y, out_pitch);
    }
  }
  for (int y = 0; y < rows; ++y) {
    for (int x = y < whole_rows ? whole_columns : 0; x < columns; ++x) {
      out[x * out_pitch + y] = in[y * in_pitch + x];
    }
  }
}

void Descend(const Descent& settings, int count, const float* __restrict gradient,
             float* __restrict weight, float* __restrict history) {
  const Descent descent = settings;
  for (int i = 0; i < count; ++i) descent.Apply(gradient[i], weight[i], history[i]);
}

}  // namespace

extern const VectorCode INSTRUCTION_SET(Code){Read<InputTransform>,
                                              Read<OutputGradientTransform>,
                                              Write,
                                              TransformFilters,
                                              AddFilterGradients,
                                              Transpose,
                                              Descend};

}  // namespace caffe
