#!/usr/bin/env bash
# Runs the GPU's tests on a stand-in for CUDA, which needs no GPU. It is not a run on a GPU.
#   test_gpu_on_cpu.sh [OPTIONS FOR PYTEST]
#   test_gpu_on_cpu.sh -- COMMAND     runs that on the stand-in, as in `-- spdrf train --gpu 0`
set -euo pipefail
source "$(dirname "$0")/paths.sh"
[[ $(uname -m) == x86_64 ]] || { echo "The stand-in needs an x86-64 processor" >&2; exit 1; }
SPDRF_CUDA=ON "$root/tools/setup.sh" test
build_targets stand_in stand_in_tests layer_tests >&2
PATH=$venv/bin:$PATH
export LD_LIBRARY_PATH=$build/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
[[ ${1:-} != -- ]] || exec "${@:2}"

cd "$root"
export OMP_NUM_THREADS=1
GLOG_minloglevel=2 "$build/stand_in_tests" --gtest_brief=1
# Without this, a stand-in that was not loaded would pass by skipping every test.
spdrf time prototxt/demo/net.prototxt --gpu 0 --iterations 1 >/dev/null
"$build/layer_tests" --gtest_brief=1 --gtest_filter='*Gpu*:*/2.*:*/3.*-*CudnnPlans*' &
layers=$!
pytest --numprocesses auto --maxprocesses 4 --dist worksteal -k gpu "$@"
wait $layers
