#include "engine/cpu/cpu_blender.hpp"

namespace caffe {
namespace {

constexpr int kRunRows = 32 * kStripRows;

}  // namespace

void CpuBlender::Apply(const Blend& blend) const {
#pragma omp parallel for
  for (int run = 0; run < CeilDivide(blend.rows, kRunRows); ++run) {
    code_.blend(blend, Piece(blend.rows, kRunRows, run));
  }
}

// Each run is summed apart, so that the result neither depends on the threads nor loses digits.
void CpuBlender::Sum(const ChannelSums& moments, float* first, float* second) const {
  const size_t channels = moments.channels, runs = CeilDivide(moments.rows, kRunRows);
  float* const sums = ScratchFor(kBiasSums, runs * 2 * channels);
#pragma omp parallel for
  for (size_t run = 0; run < runs; ++run) {
    float* const own = sums + run * 2 * channels;
    std::fill_n(own, 2 * channels, 0.f);
    code_.add_moments(moments, Piece(moments.rows, kRunRows, run), own, own + channels);
  }
  std::vector<double> totals(2 * channels);
  for (size_t run = 0; run < runs; ++run) {
    for (size_t i = 0; i < totals.size(); ++i) totals[i] += sums[run * totals.size() + i];
  }
  std::copy_n(totals.begin(), channels, first);
  std::copy_n(totals.begin() + channels, channels, second);
}

void CpuBlender::Gather(const Pool& pool, const void* input, void* output) const {
#pragma omp parallel for
  for (int line = 0; line < pool.samples * pool.down.pooled; ++line) {
    code_.pool(pool, line, input, output);
  }
}

void CpuBlender::Scatter(const Pool& pool, const void* output_diff, void* input_diff) const {
#pragma omp parallel for
  for (int line = 0; line < pool.samples * pool.down.size; ++line) {
    code_.unpool(pool, line, output_diff, input_diff);
  }
}

}  // namespace caffe
