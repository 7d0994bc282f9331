// Compiled once for each instruction set, which INSTRUCTION_SET puts into its table's name.
#include "engine/cpu/token_code.hpp"

#include "support/lanes.hpp"
#include "transformer/gelu_math.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace caffe {
namespace {

typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes), aligned(2), may_alias));
typedef uint8_t Bytes __attribute__((vector_size(kLanes), aligned(1), may_alias));

// The compiler makes several instructions of what is one here.
#if defined(__AVX512F__)
HOST_DEVICE Words Widened(Halves x) { return Words(_mm512_maskz_cvtepu16_epi32(-1, __m256i(x))); }
HOST_DEVICE Halves AsHalves(Words x) { return Halves(_mm512_maskz_cvtepi32_epi16(-1, __m512i(x))); }
HOST_DEVICE Bytes AsBytes(Bits x) { return Bytes(_mm512_maskz_cvtepi32_epi8(-1, __m512i(x))); }
#elif defined(__AVX2__)
HOST_DEVICE Words Widened(Halves x) { return Words(_mm256_cvtepu16_epi32(__m128i(x))); }
HOST_DEVICE Halves AsHalves(Words x) {
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                                 _mm256_extracti128_si256(__m256i(x), 1)));
}
HOST_DEVICE Bytes AsBytes(Bits x) {
  const __m128i halves = __m128i(AsHalves(Words(x)));
  return Bytes(_mm_packus_epi16(halves, halves)[0]);
}
#else
HOST_DEVICE Words Widened(Halves x) { return __builtin_convertvector(x, Words); }
HOST_DEVICE Halves AsHalves(Words x) { return __builtin_convertvector(x, Halves); }
HOST_DEVICE Bytes AsBytes(Bits x) { return __builtin_convertvector(x, Bytes); }
#endif

// bf16 by integer arithmetic, since int8 stores it on processors that have no such instructions.
HOST_DEVICE Floats Load(const uint16_t* in) {
  return Floats(Widened(*reinterpret_cast<const Halves*>(in)) << 16);
}
HOST_DEVICE void Store(Floats value, uint16_t* out) {
  *reinterpret_cast<Halves*>(out) = AsHalves((Words(value) + 0x8000) >> 16);
}
HOST_DEVICE void Store(Floats value, float* out) { At(out) = value; }

// Of term(c) for each vector of a row. Four sums at a time hide the additions' delay.
template <typename Term>
HOST_DEVICE Floats SumOver(int width, const Term& term) {
  Floats sums[4] = {};
  int c = 0;
  for (; c + 4 * kLanes <= width; c += 4 * kLanes) {
    for (int i = 0; i < 4; ++i) sums[i] += term(c + i * kLanes);
  }
  for (; c < width; c += kLanes) sums[0] += term(c);
  return AcrossLanes<Add>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <typename Value>
void NormaliseAs(const TokenNorm norm, int rows, int width, const float* in, Value* out,
                 int pitch) {
  for (int row = 0; row < rows; ++row, in += width, out += pitch) {
    const Floats mean = SumOver(width, [&](int c) { return At(in + c); }) / float(width);
    const Floats squares =
        SumOver(width, [&](int c) { return (At(in + c) - mean) * (At(in + c) - mean); });
    const float scale = 1 / __builtin_sqrtf(squares[0] / width + norm.epsilon);
    for (int c = 0; c < width; c += kLanes) {
      __builtin_prefetch(in + 2 * width + c, 0, 2);
      const Floats value = (At(in + c) - mean) * scale;
      Store(norm.gain ? value * At(norm.gain + c) + At(norm.shift + c) : value, out + c);
    }
  }
}

void Normalise(const TokenNorm& norm, int rows, int width, const float* in, Operand out) {
  if (out.narrow)
    return NormaliseAs(norm, rows, width, in, static_cast<uint16_t*>(out.values), out.pitch);
  NormaliseAs(norm, rows, width, in, static_cast<float*>(out.values), out.pitch);
}

void Quantise(int rows, int width, const void* values, uint8_t* out, Quantum* quanta) {
  const uint16_t* in = static_cast<const uint16_t*>(values);
  for (int row = 0; row < rows; ++row, in += width, out += width) {
    // As integers, the largest signed one is the most positive, and unsigned the most negative.
    int16_t positive = 0;
    uint16_t negative = 0x8000;
    for (int c = 0; c < width; ++c) {
      positive = int16_t(in[c]) > positive ? int16_t(in[c]) : positive;
      negative = in[c] > negative ? in[c] : negative;
    }
    const float least = __builtin_bit_cast(float, uint32_t(negative) << 16);
    const float most = __builtin_bit_cast(float, uint32_t(positive) << 16);
    const float step = (most - least) / 255 + 1e-30f, scale = 1 / step,
                shift = 0.5f - least * scale;
    quanta[row] = {least, step};
    for (int c = 0; c < width; c += kLanes) {
      __builtin_prefetch(in + width + c);
      const Floats steps = Load(in + c) * scale + shift;
      *reinterpret_cast<Bytes*>(out + c) = AsBytes(__builtin_convertvector(steps, Bits));
    }
  }
}

// GeluGate's quick form to 2e-4, for a result that is rounded to bf16 anyway.
HOST_DEVICE Floats RoughQuickGate(Floats x) {
  constexpr float kRounder = 3 << 22;
  const Floats twos =
      Least(Most(x * float(-kQuickGeluSlope * M_LOG2E), Floats{} - 60), Floats{} + 60);
  const Floats shifted = twos + kRounder, rest = twos - (shifted - kRounder);
  const Floats power = ((0.05517f * rest + 0.24261f) * rest + 0.69326f) * rest + 0.99993f;
  const Floats sum = 1 + Floats(Words(power) + (Words(shifted) << 23));
#ifdef __AVX512F__
  return _mm512_maskz_rcp14_ps(-1, sum);
#else
  return 1 / sum;
#endif
}

template <bool kWhole, Gelu kGelu, typename Value>
void FinishAs(const Epilogue e) {
  for (size_t row = 0; row < e.rows; ++row) {
    const float* const products = static_cast<const float*>(e.products) + row * e.pitch;
    Value* const out = static_cast<Value*>(e.out.values) + row * e.out.pitch;
    const Quantum quantum = kWhole ? e.quanta[row] : Quantum{};
    for (int c = 0; c < e.columns; c += kLanes) {
      // The rows are far apart, so the processor does not foresee them.
      __builtin_prefetch(out + 6 * e.out.pitch + c, 1);
      Floats value = At(products + c);
      if (kWhole) {
        value = __builtin_convertvector(Bits(value), Floats) * quantum.step +
                quantum.least * At(e.sums + c);
        value *= At(e.steps + c);
      }
      if (e.bias) value += At(e.bias + c);
      if (kGelu == Gelu::kQuick && sizeof(Value) < sizeof(float)) {
        value *= RoughQuickGate(value);
      } else if (kGelu != Gelu::kNone) {
        value *= GeluGate<kGelu == Gelu::kQuick>(value);
      }
      if (e.residual) value += At(e.residual + row * e.out.pitch + c);
      Store(value, out + c);
    }
  }
}

template <Gelu kGelu>
void FinishWith(const Epilogue& e) {
  if (e.quanta)
    return (e.out.narrow ? FinishAs<true, kGelu, uint16_t> : FinishAs<true, kGelu, float>)(e);
  (e.out.narrow ? FinishAs<false, kGelu, uint16_t> : FinishAs<false, kGelu, float>)(e);
}

void Finish(const Epilogue& e) {
  if (e.gelu == Gelu::kNone) return FinishWith<Gelu::kNone>(e);
  (e.gelu == Gelu::kQuick ? FinishWith<Gelu::kQuick> : FinishWith<Gelu::kExact>)(e);
}

void Soften(int rows, int count, int pitch, float scale, float* scores) {
  const int last = (count - 1) / kLanes * kLanes;
  for (int row = 0; row < rows; ++row, scores += pitch) {
    At(scores + last) = LaneNumbers() + last < count ? At(scores + last) : scores[0] - 1e6f;
    Floats most = At(scores + last), sum{};
    for (int t = 0; t < last; t += kLanes) most = Most(most, At(scores + t));
    most = AcrossLanes<Most>(most);
    for (int t = 0; t <= last; t += kLanes)
      sum += At(scores + t) = Exp((At(scores + t) - most) * scale);
    const Floats share = 1 / AcrossLanes<Add>(sum);
    for (int t = 0; t <= last; t += kLanes) At(scores + t) *= share;
  }
}

}  // namespace

extern const TokenCode INSTRUCTION_SET(Tokens){Normalise, Quantise, Finish, Soften};

}  // namespace caffe
