#!/usr/bin/env bash
# Runs BVLC Caffe's own C++ tests against our build.
#   test_caffe.sh [cpu|gpu|stand-in] [OPTIONS FOR GTEST]     cpu by default
set -euo pipefail
source "$(dirname "$0")/paths.sh"
device=cpu
if [[ ${1:-} =~ ^(cpu|gpu|stand-in)$ ]]; then device=$1 && shift; fi
"$root/tools/setup.sh"
cmake --build "$build" --target caffe_tests --parallel "$(nproc)"
cd "$build/caffe-source" # They read their data from there.
export OMP_NUM_THREADS=1 # Their blobs are tiny.
on_gpu='*GPU*:*Gpu*:*/2.*:*/3.*'
case $device in
  cpu) exec "$build/caffe_tests" --gtest_brief=1 --gtest_filter="-$on_gpu" "$@" ;;
  gpu) exec "$build/caffe_tests" --gtest_brief=1 --gtest_filter="$on_gpu" "$@" ;;
  *) exec "$root/tools/test_gpu_on_cpu.sh" -- "$build/caffe_tests" --gtest_brief=1 --gtest_filter="$on_gpu" "$@" ;;
esac
