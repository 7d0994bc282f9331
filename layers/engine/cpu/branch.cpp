#include "engine/cpu/branch.hpp"

#include <cmath>

#include "engine/cpu/product.hpp"

namespace caffe {
namespace {

// Samples are taken together up to this many tokens, so that fetching a panel is worth its time.
constexpr int kGroupTokens = 320;
// The tokens whose scores are held at once, and those of one task of light work.
constexpr int kQueryRows = 48, kLightRows = 32;

int Padded(int count) { return CeilDivide(count, kChannelStep) * kChannelStep; }

}  // namespace

struct Branch::Call {
  TokenNorm norm;
  const float *in, *residual;
  float* out;
  // These have a place for each sample that is being worked on.
  Operand normalised, inner;
  uint8_t* bytes;
  Quantum* quanta;
  ThreadScratch scratch;
};

// Samples that one thread works on, or all threads together.
struct Branch::Group {
  Range samples;
  int place;  // Of the first.
  bool shared;

  // Calls work(piece, sample, its place).
  template <typename Work>
  void ForEach(int pieces, const Work& work) const {
    const auto run = [&](int task) {
      work(task / samples.count, samples.first + task % samples.count,
           place + task % samples.count);
    };
    if (shared) {
#pragma omp for schedule(guided)
      for (int task = 0; task < pieces * samples.count; ++task) run(task);
    } else {
      for (int task = 0; task < pieces * samples.count; ++task) run(task);
    }
  }
};

bool Branch::Covers(const Shape& shape) {
  return shape.width % kChannelStep == 0 &&
         shape.inner % (kChannelStep * std::max(shape.heads, 1)) == 0;
}

// With attention, a panel of the first product is one head's queries, keys and values.
Branch::Branch(const Shape& shape, Linear first, Linear second)
    : shape(shape),
      head_size_(shape.heads ? shape.inner / shape.heads : 0),
      first_(
          {shape.precision, shape.tokens, shape.width, shape.inner * (shape.heads ? 3 : 1),
           shape.heads ? 3 * head_size_ : PanelProduct::UsualWidth(shape.precision, shape.width)}),
      second_({shape.precision, shape.tokens, shape.inner, shape.width,
               PanelProduct::UsualWidth(shape.precision, shape.inner)}) {
  for (int head = 0; head < shape.heads; ++head) {
    for (int i = 0; i < 3 * head_size_; ++i) {
      by_head_.push_back(i / head_size_ * shape.inner + head * head_size_ + i % head_size_);
    }
  }
  float* const memory = packed_.Reserve<float>(first_.packed_floats() + second_.packed_floats());
  first_.Pack(
      {first.weights, 1, size_t(shape.width), first.bias, shape.heads ? by_head_.data() : nullptr},
      memory);
  second_.Pack({second.weights, 1, size_t(shape.inner), second.bias},
               memory + first_.packed_floats());
}

void Branch::Unpack(bool first, float* weights) const {
  (first ? first_ : second_).Unpack(first && shape.heads ? by_head_.data() : nullptr, weights);
}

size_t Branch::attention_floats() const {
  return size_t(head_size_ + kQueryRows) * Padded(shape.tokens) + kQueryRows * head_size_;
}

void Branch::Attend(const float* head, Operand out, float* scratch) const {
  const int size = head_size_, tokens = shape.tokens, padded = Padded(tokens);
  float *const keys = scratch, *const scores = keys + size * padded,
               *const mixed = scores + kQueryRows * padded;
  for (int c = 0; c < size; ++c)
    std::fill(keys + c * padded + tokens, keys + (c + 1) * padded, 0.f);
  Vectors().transpose(tokens, size, head + size, 3 * size, keys, padded);
  for (int strip = 0; strip < CeilDivide(tokens, kQueryRows); ++strip) {
    const Range rows = Piece(tokens, kQueryRows, strip);
    Product({rows.count, padded, size, 3 * size, padded, padded})(head + rows.first * 3 * size,
                                                                  keys, scores, keys);
    TokenLoops().soften(rows.count, tokens, padded, 1 / std::sqrt(float(size)), scores);
    Product({rows.count, size, tokens, padded, 3 * size, size})(scores, head + 2 * size, mixed,
                                                                head + 2 * size);
    TokenLoops().finish({rows.count, size, mixed, size, out.At(rows.first)});
  }
}

void Branch::Run(const Call& call, const Group& group) const {
  const TokenCode& loops = TokenLoops();
  const size_t tokens = shape.tokens, width = shape.width;
  const bool whole = shape.precision == NetParameter::INT8;
  const int light_pieces = CeilDivide(tokens, kLightRows);
  float* const scratch = call.scratch.own();
  const auto bytes_of = [&](int place) {
    return call.bytes + place * tokens * std::max(shape.width, shape.inner);
  };
  const auto quantise = [&](Operand rows, Range own, int place) {
    loops.quantise(own.count, rows.pitch, rows.At(place * tokens + own.first).values,
                   bytes_of(place) + size_t(own.first) * rows.pitch,
                   call.quanta + place * tokens + own.first);
  };
  const auto multiply = [&](const PanelProduct& product, Operand left, int panel, int place) {
    return product.Multiply(whole ? bytes_of(place) : left.At(place * tokens).values,
                            call.quanta + place * tokens, panel, scratch);
  };

  group.ForEach(light_pieces, [&](int piece, int sample, int place) {
    const Range own = Piece(tokens, kLightRows, piece);
    loops.normalise(call.norm, own.count, width, call.in + (sample * tokens + own.first) * width,
                    call.normalised.At(place * tokens + own.first));
    if (whole) quantise(call.normalised, own, place);
  });
  group.ForEach(first_.panels(), [&](int panel, int, int place) {
    Epilogue epilogue = multiply(first_, call.normalised, panel, place);
    if (!shape.heads) {
      epilogue.gelu = shape.gelu;
      epilogue.out = call.inner.At(place * tokens, first_.ColumnsOf(panel).first);
    }
    loops.finish(epilogue);
    if (shape.heads)
      Attend(scratch, call.inner.At(place * tokens, panel * head_size_),
             scratch + first_.scratch_floats());
  });
  group.ForEach(whole ? light_pieces : 0, [&](int piece, int, int place) {
    quantise(call.inner, Piece(tokens, kLightRows, piece), place);
  });
  group.ForEach(second_.panels(), [&](int panel, int sample, int place) {
    Epilogue epilogue = multiply(second_, call.inner, panel, place);
    const size_t first = sample * tokens * width + second_.ColumnsOf(panel).first;
    epilogue.residual = call.residual + first;
    epilogue.out = {call.out + first, shape.width, false};
    loops.finish(epilogue);
  });
}

// Each thread takes whole samples. Those that are left over are shared, a panel at a time.
void Branch::Forward(int samples, const TokenNorm& norm, const float* in, const float* residual,
                     float* out) const {
  const int threads = omp_get_max_threads(), each = samples / threads;
  const int together = std::clamp(kGroupTokens / shape.tokens, 1, std::max(each, 1));
  const size_t rows = size_t(std::min(samples, threads * together)) * shape.tokens;
  const bool narrow = shape.precision != NetParameter::FP32;
  const Call call{norm,
                  in,
                  residual,
                  out,
                  {ScratchFor(kTiles, rows * shape.width), shape.width, narrow},
                  {ScratchFor(kFilters, rows * shape.inner), shape.inner, narrow},
                  reinterpret_cast<uint8_t*>(
                      ScratchFor(kFilterSums, rows * std::max(shape.width, shape.inner) / 4)),
                  reinterpret_cast<Quantum*>(ScratchFor(kBiasSums, 2 * rows)),
                  {kProducts, std::max(first_.scratch_floats() + attention_floats(),
                                       second_.scratch_floats())}};
  const int alone = each * threads, groups = threads * CeilDivide(each, together);
#pragma omp parallel
  {
#pragma omp for schedule(dynamic)
    for (int group = 0; group < groups; ++group) {
      const int first = size_t(alone) * group / groups, end = size_t(alone) * (group + 1) / groups;
      Run(call, {{first, end - first}, omp_get_thread_num() * together, false});
    }
    if (alone < samples) Run(call, {{alone, samples - alone}, 0, true});
  }
}

}  // namespace caffe
