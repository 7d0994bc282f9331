// Compiled once for each instruction set and type, which INSTRUCTION_SET puts into its table's
// name.
#include "engine/cpu/row_code.hpp"

#include "engine/cpu/values.hpp"

#define INLINED __attribute__((always_inline))

namespace caffe {
namespace {

typedef Gates GateLanes __attribute__((vector_size(sizeof(Gates) * kLanes), aligned(2), may_alias));

HOST_DEVICE int Least(int a, int b) { return a < b ? a : b; }
HOST_DEVICE int Most(int a, int b) { return a > b ? a : b; }
HOST_DEVICE const Value* Values(const void* values) { return static_cast<const Value*>(values); }
HOST_DEVICE Value* Values(void* values) { return static_cast<Value*>(values); }

// kLanes channels of a strip's rows, in registers.
template <bool kWhole>
struct Strip {
  template <typename Visit>
  HOST_DEVICE void Each(const Visit& visit) {
#pragma GCC unroll 12
    for (int row = 0; row < kStripRows; ++row) {
      if (kWhole || row < count) visit(row, values[row]);
    }
  }
  HOST_DEVICE size_t offset() const { return first * channels + channel; }
  HOST_DEVICE size_t gate_offset() const { return first / kStripRows * channels + channel; }

  // Fetches the next strip meanwhile, since the processor does not foresee so many streams.
  HOST_DEVICE Floats Read(const void* image, int row) const {
    const Value* const at = Values(image) + offset() + row * channels;
    __builtin_prefetch(at + kStripRows * channels, 0, 2);
    return Load(at);
  }
  HOST_DEVICE void ReadGated(const void* image, const Gates* gates) {
    Each([&](int row, Floats& value) INLINED { value = Read(image, row); });
    if (!gates) return;
    const Bits open =
        __builtin_convertvector(*reinterpret_cast<const GateLanes*>(gates + gate_offset()), Bits);
    Each([&](int row, Floats& value) INLINED { value = (open & 1 << row) != 0 ? value : 0; });
  }

  template <bool kFetches>
  HOST_DEVICE void Finish(const Blend& blend) {
    if (blend.scale) {
      const Floats scale = At(blend.scale + channel);
      Each([&](int, Floats& value) INLINED { value *= scale; });
    }
    if (blend.shift) {
      const Floats shift = At(blend.shift + channel);
      Each([&](int, Floats& value) INLINED { value += shift; });
    }
    if (blend.other) {
      const Floats scale = blend.other_scale ? At(blend.other_scale + channel) : Floats{} + 1;
      const Value* const other = Values(blend.other) + offset();
      Each([&](int row, Floats& value) INLINED {
        value += scale * (kFetches ? Read(blend.other, row) : Load(other + row * channels));
      });
    }
    if (blend.new_gates) {
      Bits open{};
      Each([&](int row, Floats& value) INLINED { open = value > 0 ? open | 1 << row : open; });
      *reinterpret_cast<GateLanes*>(blend.new_gates + gate_offset()) =
          __builtin_convertvector(open, GateLanes);
    }
    if (blend.relu) Each([&](int, Floats& value) INLINED { value = 0 > value ? 0 : value; });
    Value* const output = Values(blend.output) + offset();
    Each([&](int row, Floats& value) INLINED {
      if (kFetches) __builtin_prefetch(output + (row + kStripRows) * channels, 1, 2);
      Store(value, output + row * channels);
    });
  }

  size_t first, channels;
  int count, channel;
  Floats values[kStripRows];
};

template <typename Visit>
HOST_DEVICE void ForEachStrip(Range rows, Range channels, size_t pitch, const Visit& visit) {
  for (int done = 0; done < rows.count; done += kStripRows) {
    const size_t first = rows.first + done;
    const int count = Least(rows.count - done, kStripRows);
    for (int c = channels.first; c < channels.first + channels.count; c += kLanes) {
      if (count == kStripRows) {
        visit(Strip<true>{first, pitch, count, c});
      } else {
        visit(Strip<false>{first, pitch, count, c});
      }
    }
  }
}

void BlendRows(const Blend& settings, Range rows) {
  const Blend blend = settings;
  ForEachStrip(rows, {0, blend.channels}, blend.channels, [&](auto strip) INLINED {
    strip.ReadGated(blend.input, blend.gates);
    strip.template Finish<true>(blend);
  });
}

void BlendProducts(const float* products, size_t pitch, const Blend& settings, Range rows,
                   Range channels) {
  const Blend blend = settings;
  ForEachStrip(rows, channels, blend.channels, [&](auto strip) INLINED {
    const float* const own = products + strip.channel - channels.first;
    strip.Each([&](int row, Floats& value) INLINED { value = At(own + row * pitch); });
    strip.template Finish<false>(blend);
  });
}

void CopyGated(const Blend& settings, Range rows, Range channels, void* out, size_t pitch,
               float* sums) {
  const Blend blend = settings;
  ForEachStrip(rows, channels, blend.channels, [&](auto strip) INLINED {
    Value* const own =
        Values(out) + (strip.first - rows.first) * pitch + strip.channel - channels.first;
    Floats sum{};
    strip.ReadGated(blend.input, blend.gates);
    strip.Each([&](int row, Floats& value) INLINED {
      Store(value, own + row * pitch);
      sum += value;
    });
    if (sums) At(sums + strip.channel) += sum;
  });
}

void AddMoments(const ChannelSums& settings, Range rows, float* first, float* second) {
  const ChannelSums moments = settings;
  ForEachStrip(rows, {0, moments.channels}, moments.channels, [&](auto strip) INLINED {
    const int c = strip.channel;
    const Floats centre = At(moments.centre + c);
    const Floats input_centre = moments.input_centre ? At(moments.input_centre + c) : Floats{};
    Floats sum{}, product{};
    strip.ReadGated(moments.input, moments.gates);
    strip.Each([&](int row, Floats& value) INLINED {
      sum += value - input_centre;
      product += (value - input_centre) * (strip.Read(moments.other, row) - centre);
    });
    At(first + c) += sum;
    At(second + c) += product;
  });
}

// A window along one axis. Caffe's average counts the padding, but nothing beyond it.
struct Window {
  HOST_DEVICE Window(const PoolAxis& axis, int index) {
    const int start = index * axis.stride - axis.pad;
    counted = Least(start + axis.kernel, axis.size + axis.pad) - start;
    first = Most(start, 0), end = Least(start + axis.kernel, axis.size);
  }
  int first, end, counted;
};

// The windows that hold one place of an axis.
struct Holders {
  HOST_DEVICE Holders(const PoolAxis& axis, int place)
      : first(Most(place + axis.pad - axis.kernel + axis.stride, 0) / axis.stride),
        end(Least((place + axis.pad) / axis.stride + 1, axis.pooled)) {}
  int first, end;
};

template <bool kAverage>
void PoolLine(const Pool pool, int line, const Value* input, Value* output) {
  const size_t channels = pool.channels, width = pool.across.size;
  const Window down(pool.down, line % pool.down.pooled);
  input += line / pool.down.pooled * width * pool.down.size * channels;
  for (int column = 0; column < pool.across.pooled; ++column) {
    const Window across(pool.across, column);
    const size_t place = (size_t(line) * pool.across.pooled + column) * channels;
    const float share = kAverage ? 1.f / (down.counted * across.counted) : 1;
    for (int c = 0; c < channels; c += kLanes) {
      Floats result = Floats{} - (kAverage ? 0 : __FLT_MAX__);
      Bits winner = Bits{} - 1;
      for (int y = down.first; y < down.end; ++y) {
        for (int pixel = y * width + across.first; pixel < y * width + across.end; ++pixel) {
          const Floats value = Load(input + pixel * channels + c);
          if (!kAverage) winner = value > result ? pixel : winner;
          result = kAverage ? result + value : value > result ? value : result;
        }
      }
      Store(kAverage ? result * share : result, output + place + c);
      if (!kAverage && pool.winners) At(pool.winners + place + c) = winner;
    }
  }
}

template <bool kAverage>
void UnpoolLine(const Pool pool, int line, const Value* output_diff, Value* input_diff) {
  const size_t channels = pool.channels, first_line = line / pool.down.size * pool.down.pooled;
  const int y = line % pool.down.size;
  const Holders down(pool.down, y);
  for (int x = 0; x < pool.across.size; ++x) {
    const Holders across(pool.across, x);
    const int pixel = y * pool.across.size + x;
    for (int c = 0; c < channels; c += kLanes) {
      Floats sum{};
      for (int row = down.first; row < down.end; ++row) {
        for (int column = across.first; column < across.end; ++column) {
          const size_t place = ((first_line + row) * pool.across.pooled + column) * channels + c;
          const Floats diff = Load(output_diff + place);
          if (kAverage) {
            sum += diff *
                   (1.f / (Window(pool.down, row).counted * Window(pool.across, column).counted));
          } else {
            sum += At(pool.winners + place) == pixel ? diff : 0;
          }
        }
      }
      Store(sum, input_diff + (size_t(line) * pool.across.size + x) * channels + c);
    }
  }
}

void PoolEither(const Pool& pool, int line, const void* in, void* out) {
  (pool.average ? PoolLine<true> : PoolLine<false>)(pool, line, Values(in), Values(out));
}

void UnpoolEither(const Pool& pool, int line, const void* in, void* out) {
  (pool.average ? UnpoolLine<true> : UnpoolLine<false>)(pool, line, Values(in), Values(out));
}

template <typename From, typename To>
HOST_DEVICE void Convert(size_t count, const From* in, To* out) {
  const size_t whole = count / kLanes * kLanes;
  for (size_t i = 0; i < whole; i += kLanes) Store(Load(in + i), out + i);
  if (whole == count) return;
  From rest[kLanes] = {};
  To converted[kLanes];
  __builtin_memcpy(rest, in + whole, (count - whole) * sizeof(From));
  Store(Load(rest), converted);
  __builtin_memcpy(out + whole, converted, (count - whole) * sizeof(To));
}

void Narrow(size_t count, const float* in, void* out) { Convert(count, in, Values(out)); }
void Widen(size_t count, const void* in, float* out) { Convert(count, Values(in), out); }

// A product takes 32 bits of depth at a time, so in bf16 each two rows are interleaved.
void PackRight(int rows, int columns, const void* in, size_t pitch, void* out) {
  constexpr int kTogether = sizeof(float) / sizeof(Value), kAhead = 8;
  float* words = static_cast<float*>(out);
  for (int row = 0; row < rows; row += kTogether, words += columns) {
    const Value* const values = Values(in) + row * pitch;
    for (int c = 0; c < columns; c += kLanes) {
      for (int i = 0; i < kTogether; ++i) __builtin_prefetch(values + (kAhead + i) * pitch + c);
      Bits word = Bits(Load(values + c));
      if (kTogether == 2) {
        word = (word >> 16 & 0xffff) | (row + 1 < rows ? Bits(Load(values + pitch + c)) : Bits{});
      }
      At(words + c) = Floats(word);
    }
  }
}

}  // namespace

extern const RowCode INSTRUCTION_SET(Rows){sizeof(Value), BlendRows,  BlendProducts, CopyGated,
                                           AddMoments,    PoolEither, UnpoolEither,  Narrow,
                                           Widen,         PackRight};

}  // namespace caffe
