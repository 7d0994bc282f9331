// The fast engine's CPU side.

#include "engine/cpu/cpu_blender.hpp"
#include "engine/cpu/cpu_multiplier.hpp"
#include "engine/cpu/direct_convolver.hpp"
#include "engine/cpu/token_code.hpp"
#include "engine/cpu/winograd_convolver.hpp"
#include "support/instruction_set.hpp"

namespace caffe {

extern const VectorCode kBaselineCode, kAvx2Code, kAvx512Code, kBf16Code;
extern const RowCode kBaselineRows, kAvx2Rows, kAvx512Rows, kBf16Rows;
extern const TokenCode kBaselineTokens, kAvx2Tokens, kAvx512Tokens;

const VectorCode& Vectors() {
  static const VectorCode& best = FOR_THIS_CPU(Code);
  return best;
}

const RowCode& FloatRows() {
  static const RowCode& best = FOR_THIS_CPU(Rows);
  return best;
}

const TokenCode& TokenLoops() {
  static const TokenCode& best = FOR_THIS_CPU(Tokens);
  return best;
}

namespace {

class CpuKernels : public Kernels {
 public:
  explicit CpuKernels(const ValueType& type) : type_(type), blender_(type.rows) {}

  Caffe::Brew mode() const override { return Caffe::CPU; }
  size_t value_bytes() const override { return type_.bytes(); }

  void ToChannelsLast(const ImageShape& shape, const float* plain, void* out) const override {
    if (shape.height * shape.width == 1) return type_.rows.narrow(shape.count(), plain, out);
    ForEachRun(shape, [&](size_t in_plain, size_t in_rows, int pixels, int area, float* rows) {
      Vectors().transpose(shape.channels, pixels, plain + in_plain, area, rows, shape.channels);
      type_.rows.narrow(size_t(pixels) * shape.channels, rows, type_.At(out, in_rows));
    });
  }
  void ToPlain(const ImageShape& shape, const void* values, float* plain) const override {
    if (shape.height * shape.width == 1) return type_.rows.widen(shape.count(), values, plain);
    ForEachRun(shape, [&](size_t in_plain, size_t in_rows, int pixels, int area, float* rows) {
      type_.rows.widen(size_t(pixels) * shape.channels, type_.At(values, in_rows), rows);
      Vectors().transpose(pixels, shape.channels, rows, shape.channels, plain + in_plain, area);
    });
  }

  bool CanPool(const BlockShape& shape) const override {
    return WinogradConvolver::Covers(shape) && !shape.residual;
  }
  const Blender* blender(int channels) const override {
    return channels % kChannelStep == 0 ? &blender_ : nullptr;
  }
  std::unique_ptr<Convolver> MakeConvolver(const BlockShape& shape) const override {
    // Winograd's tiles overhang a small image, and its products are floats, at half bf16's speed.
    const double overhang = 16.0 * TileCount(shape.convolved) / shape.convolved.pixels();
    const bool loses = type_.is_bf16() && !shape.pool && overhang > 1.5;
    if (WinogradConvolver::Covers(shape) && !loses) {
      return std::make_unique<WinogradConvolver>(shape, type_);
    }
    return DirectConvolver::Covers(shape) ? std::make_unique<DirectConvolver>(shape, type_)
                                          : nullptr;
  }
  std::unique_ptr<Multiplier> MakeMultiplier(const ProductShape& shape) const override {
    return std::make_unique<CpuMultiplier>(shape);
  }

  void Update(const std::vector<ParameterUpdate>& updates) const override {
    constexpr int kRun = 4096;
#pragma omp parallel
    for (const ParameterUpdate& update : updates) {
#pragma omp for nowait
      for (int run = 0; run < CeilDivide(update.count, kRun); ++run) {
        const Range own = Piece(update.count, kRun, run);
        Vectors().descend(update.descent, own.count, update.gradient + own.first,
                          update.weight + own.first, update.history + own.first);
      }
    }
  }

 private:
  // Visits each sample's pixels in runs that stay in the cache, with room for a run as floats.
  template <typename Visit>
  static void ForEachRun(const ImageShape& shape, const Visit& visit) {
    const int area = shape.height * shape.width, run = shape.channels < 64 ? 1024 : 64;
    const ThreadScratch rows(kTiles, size_t(run) * shape.channels);
#pragma omp parallel for collapse(2) if (shape.pixels() > 1)
    for (size_t sample = 0; sample < shape.samples; ++sample) {
      for (int piece = 0; piece < CeilDivide(area, run); ++piece) {
        const Range pixels = Piece(area, run, piece);
        visit(sample * area * shape.channels + pixels.first,
              (sample * area + pixels.first) * shape.channels, pixels.count, area, rows.own());
      }
    }
  }

  const ValueType type_;
  const CpuBlender blender_;
};

}  // namespace

#ifdef __x86_64__
bool CpuHasBf16() { return &Vectors() == &kAvx512Code && __builtin_cpu_supports("avx512bf16"); }
#else
bool CpuHasBf16() { return false; }
#endif

std::shared_ptr<Kernels> MakeCpuKernels(NetParameter::Precision precision) {
#ifdef __x86_64__
  if (precision == NetParameter::BF16 && CpuHasBf16()) {
    return std::make_shared<CpuKernels>(ValueType{kBf16Code, kBf16Rows});
  }
#endif
  LOG_IF(WARNING, precision == NetParameter::BF16) << "This processor has no bf16; using fp32";
  return std::make_shared<CpuKernels>(ValueType{Vectors(), FloatRows()});
}

}  // namespace caffe
