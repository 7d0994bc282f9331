// Picks, of a table that is compiled once for each instruction set, the best that this CPU runs.
#pragma once

#include <cstdlib>
#include <string>

#ifdef __x86_64__

namespace caffe {

template <typename Table>
const Table& ForThisCpu(const Table& baseline, const Table& avx2, const Table& avx512) {
  // libxsmm's own switch, so that one variable tries all of a lesser CPU's code.
  const std::string limit = std::getenv("LIBXSMM_TARGET") ?: "";
  if (limit == "generic" || !__builtin_cpu_supports("x86-64-v3")) return baseline;
  return limit == "hsw" || !__builtin_cpu_supports("x86-64-v4") ? avx2 : avx512;
}

}  // namespace caffe

#define FOR_THIS_CPU(table) ForThisCpu(kBaseline##table, kAvx2##table, kAvx512##table)
#else
#define FOR_THIS_CPU(table) kBaseline##table
#endif
