// Prints the most floating-point operations a second that the allowed cores do, on registers alone.
#include <omp.h>

#include <algorithm>
#include <cstdio>

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Floats __attribute__((vector_size(4 * kLanes)));

thread_local volatile float unknown = 0.5f;  // Keeps the compiler from removing the work.

int main() {
  constexpr int kChains = 12, kSteps = 50'000'000;  // Enough chains to hide a multiply-add's delay.
  double best = 0;
  for (int round = 0; round < 5; ++round) {
    const double started = omp_get_wtime();
#pragma omp parallel
    {
      const Floats factor = Floats{} + float(unknown);
      Floats chains[kChains];
      for (Floats& chain : chains) {
        for (int lane = 0; lane < kLanes; ++lane) chain[lane] = unknown;
      }
      for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (Floats& chain : chains) chain = chain * factor + factor;
      }
      for (const Floats& chain : chains) {
        for (int lane = 0; lane < kLanes; ++lane) unknown = chain[lane];
      }
    }
    const double operations = 2.0 * kLanes * kChains * kSteps * omp_get_max_threads();
    best = std::max(best, operations / (omp_get_wtime() - started));
  }
  std::printf("%.0f\n", best);
}
