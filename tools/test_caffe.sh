#!/usr/bin/env bash
# Runs BVLC Caffe's own C++ tests against our build.
#   test_caffe.sh [cpu|gpu|stand-in] [OPTIONS FOR GTEST]     cpu by default
set -euo pipefail
source "$(dirname "$0")/paths.sh"
device=cpu
if [[ ${1:-} =~ ^(cpu|gpu|stand-in)$ ]]; then device=$1 && shift; fi
"$root/tools/setup.sh"
build_targets caffe_tests
cd "$build/caffe-source" # They read their data from there.
export OMP_NUM_THREADS=1 # Their blobs are tiny.
export NVIDIA_TF32_OVERRIDE=0 # Their bounds are those of fp32.
on_gpu='*GPU*:*Gpu*:*/2.*:*/3.*:CommonTest.TestBrewMode'
# It makes one layer of every type, but without OpenCV our ImageData is an error.
left_out='LayerFactoryTest/*.TestCreateLayer'
filter=$on_gpu-$left_out runner=()
[[ $device != cpu ]] || filter=-$on_gpu:$left_out
if [[ $device == stand-in ]]; then
  runner=("$root/tools/test_gpu_on_cpu.sh" --)
  filter+=':MaxPoolingDropoutTest/*.TestBackward' # It holds only for what cuRAND draws from its seed.
fi
exec "${runner[@]}" "$build/caffe_tests" --gtest_brief=1 --gtest_filter="$filter" "$@"
