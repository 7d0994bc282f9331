// The fast engine's CPU side.

#include "engine/cpu/cpu_multiplier.hpp"
#include "engine/cpu/unfolding_convolver.hpp"
#include "engine/cpu/winograd_convolver.hpp"
#include "support/instruction_set.hpp"

namespace caffe {

extern const VectorCode kBaselineCode, kAvx2Code, kAvx512Code;

const VectorCode& Vectors() {
  static const VectorCode& best = FOR_THIS_CPU(Code);
  return best;
}

namespace {

// Transposes each sample's rows x columns, in pieces that stay in the cache.
void Transpose(int samples, int rows, int columns, const float* in, float* out) {
  constexpr int kPiece = 256;
#pragma omp parallel for collapse(3)
  for (size_t sample = 0; sample < samples; ++sample) {
    for (int down = 0; down < CeilDivide(rows, kPiece); ++down) {
      for (int across = 0; across < CeilDivide(columns, kPiece); ++across) {
        const Range y = Piece(rows, kPiece, down), x = Piece(columns, kPiece, across);
        Vectors().transpose(y.count, x.count, in + (sample * rows + y.first) * columns + x.first,
                            columns, out + (sample * columns + x.first) * rows + y.first, rows);
      }
    }
  }
}

class CpuKernels : public Kernels {
 public:
  Caffe::Brew mode() const override { return Caffe::CPU; }
  size_t value_bytes() const override { return sizeof(float); }

  void ToChannelsLast(const ImageShape& shape, const float* plain, void* out) const override {
    Transpose(shape.samples, shape.channels, shape.height * shape.width, plain,
              static_cast<float*>(out));
  }
  void ToPlain(const ImageShape& shape, const void* values, float* plain) const override {
    Transpose(shape.samples, shape.height * shape.width, shape.channels,
              static_cast<const float*>(values), plain);
  }

  std::unique_ptr<Convolver> MakeConvolver(const BlockShape& shape) const override {
    if (WinogradConvolver::Covers(shape)) return std::make_unique<WinogradConvolver>(shape);
    return UnfoldingConvolver::Covers(shape) ? std::make_unique<UnfoldingConvolver>(shape)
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
};

}  // namespace

std::shared_ptr<Kernels> MakeCpuKernels() { return std::make_shared<CpuKernels>(); }

}  // namespace caffe
