#include "engine/cpu/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace caffe {
namespace {

int chosen_shards = 0;

// OpenMP counts the cores that the process may run on, but not a container's quota of CPU time
// (`docker run --cpus`). Threads beyond the quota would only wait for each other.
__attribute__((constructor)) void LimitThreadsToQuota() {
  long quota, period;  // Without a quota the file says "max", which does not parse.
  if (std::getenv("OMP_NUM_THREADS")) return;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    omp_set_num_threads(std::clamp<long>(quota / period, 1, omp_get_max_threads()));
  }
}

}  // namespace

int Shards() { return chosen_shards ? chosen_shards : std::max(omp_get_max_threads(), 2); }
void SetShards(int shards) { chosen_shards = shards; }

}  // namespace caffe
