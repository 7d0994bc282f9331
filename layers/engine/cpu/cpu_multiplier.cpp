#include "engine/cpu/cpu_multiplier.hpp"

#include "engine/cpu/product.hpp"

namespace caffe {
namespace {

// Rows of the weights read side by side. More would collide in the cache, as their pitch is
// often a power of two.
constexpr int kRows = 6;
// Columns taken at a time, so that the input's share of them stays in the cache.
constexpr int kStrip = 2048, kStripPitch = kStrip + kChannelStep;

}  // namespace

// Computed as weights x input^T, so that the samples lie along the vectors.
void CpuMultiplier::Forward(const float* input, const float* weights, const float* bias,
                            float* output) {
  const int samples = shape_.samples, inputs = shape_.inputs, outputs = shape_.outputs;
  const int lanes = CeilDivide(samples, kChannelStep) * kChannelStep;
  const int rows = lanes <= 16 ? 2 * kRows : kRows;
  float* const turned = ScratchFor(kTiles, size_t(inputs) * lanes);
  float* const sums = ScratchFor(kProducts, size_t(outputs) * lanes);
#pragma omp parallel
  {
#pragma omp for
    for (int piece = 0; piece < CeilDivide(inputs, 256); ++piece) {
      const Range own = Piece(inputs, 256, piece);
      float* const target = turned + size_t(own.first) * lanes;
      if (lanes > samples) std::fill_n(target, own.count * lanes, 0.f);
      Vectors().transpose(samples, own.count, input + own.first, inputs, target, lanes);
    }
    for (int strip = 0; strip < CeilDivide(inputs, kStrip); ++strip) {
      const Range columns = Piece(inputs, kStrip, strip);
      const float* right = turned + size_t(columns.first) * lanes;
#pragma omp for schedule(static) nowait
      for (int group = 0; group < CeilDivide(outputs, rows); ++group) {
        const Range own = Piece(outputs, rows, group);
        Product({own.count, lanes, columns.count, inputs, lanes, lanes, strip > 0})(
            weights + size_t(own.first) * inputs + columns.first, right,
            sums + size_t(own.first) * lanes, right);
      }
    }
#pragma omp barrier
#pragma omp for
    for (size_t n = 0; n < samples; ++n) {
      for (size_t o = 0; o < outputs; ++o) {
        output[n * outputs + o] = sums[o * lanes + n] + (bias ? bias[o] : 0);
      }
    }
  }
}

void CpuMultiplier::Backward(const float* input, const float* weights, const float* output_diff,
                             float* input_diff, GradientTarget bias_gradient) {
  const int samples = shape_.samples, inputs = shape_.inputs, outputs = shape_.outputs;
  const int strips = CeilDivide(inputs, kStrip);
  float* const kept_input = input_.Reserve<float>(size_t(strips) * samples * kStripPitch);
  float* const kept_diff = output_diff_.Reserve<float>(size_t(outputs) * samples);
  // Narrower than a strip, so that a small layer has work for every thread.
  constexpr int kColumns = 1024, kDepth = 16;
#pragma omp parallel
  {
#pragma omp for collapse(2) nowait
    for (int strip = 0; strip < strips; ++strip) {
      for (size_t n = 0; n < samples; ++n) {
        const Range columns = Piece(inputs, kStrip, strip);
        std::copy_n(input + n * inputs + columns.first, columns.count,
                    kept_input + (strip * samples + n) * kStripPitch);
      }
    }
#pragma omp for
    for (size_t o = 0; o < outputs; ++o) {
      float sum = 0;
      for (size_t n = 0; n < samples; ++n)
        sum += kept_diff[o * samples + n] = output_diff[n * outputs + o];
      if (bias_gradient.values) bias_gradient.Put(o, sum);
    }
#pragma omp for
    for (int piece = 0; piece < (input_diff ? CeilDivide(inputs, kColumns) : 0); ++piece) {
      const Range columns = Piece(inputs, kColumns, piece);
      for (int group = 0; group < CeilDivide(outputs, kDepth); ++group) {
        const Range own = Piece(outputs, kDepth, group);
        const float* right = weights + size_t(own.first) * inputs + columns.first;
        Product({samples, columns.count, own.count, samples, inputs, inputs, group > 0, true})(
            kept_diff + size_t(own.first) * samples, right, input_diff + columns.first,
            right + size_t(kDepth) * inputs);
      }
    }
  }
}

template <typename Use>
void CpuMultiplier::ForEachGradientRun(const Use& use) const {
  const int samples = shape_.samples, inputs = shape_.inputs, outputs = shape_.outputs;
  float* const memory = ScratchFor(kProducts, omp_get_max_threads() * kRows * kStripPitch);
#pragma omp parallel for collapse(2)
  for (int strip = 0; strip < CeilDivide(inputs, kStrip); ++strip) {
    for (int group = 0; group < CeilDivide(outputs, kRows); ++group) {
      const Range columns = Piece(inputs, kStrip, strip), own = Piece(outputs, kRows, group);
      float* const gradient = memory + omp_get_thread_num() * kRows * kStripPitch;
      const float* right = input_.get<float>() + size_t(strip) * samples * kStripPitch;
      Product({own.count, columns.count, samples, samples, kStripPitch, kStripPitch})(
          output_diff_.get<float>() + size_t(own.first) * samples, right, gradient, right);
      for (int row = 0; row < own.count; ++row) {
        use(size_t(own.first + row) * inputs + columns.first, columns.count,
            gradient + row * kStripPitch);
      }
    }
  }
}

void CpuMultiplier::WriteGradient(GradientTarget target) {
  ForEachGradientRun([&](size_t first, int count, const float* gradient) {
    for (int i = 0; i < count; ++i) target.Put(first + i, gradient[i]);
  });
}

void CpuMultiplier::Update(const Descent& descent, float* weights, float* history) {
  ForEachGradientRun([&](size_t first, int count, const float* gradient) {
    Vectors().descend(descent, count, gradient, weights + first, history + first);
  });
}

}  // namespace caffe
