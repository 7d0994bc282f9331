#!/usr/bin/env bash
# Sets up on first use, then runs the tests.
#   test.sh [--all] [OPTIONS FOR PYTEST]     --all adds the slow ones
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
all=""
[[ ${1:-} != --all ]] || { all=yes && shift; }
tools/setup.sh test
build_targets layer_tests
"$venv/bin/python" -m compileall -q python/spdrf # For the many commands that tests start.
export SPDRF_TEST_NETS=$build/nets
rm -rf "$SPDRF_TEST_NETS" && mkdir "$SPDRF_TEST_NETS"
for recipe in prototxt/*/; do
  "$venv/bin/spdrf" expand "$recipe/net.prototxt" >"$SPDRF_TEST_NETS/$(basename "$recipe")"
done
layer_tests() {
  "$build/layer_tests" --gtest_brief=1 "$@" | grep -vE ': Skipped$|^no GPU$|^WARNING: filter |^\[  SKIPPED \] .*/|^$'
}
export OMP_WAIT_POLICY=passive # Since the tests share the cores.
chosen=(-m "not slow")
if [[ $all ]]; then
  chosen=()
  layer_tests --gtest_filter='*CudnnPlans*' &
  plans=$!
  on_lesser_cpus layer_tests --gtest_filter='*/Cpu:*/CpuLean:LeafUpdate*:TransformerTest*'
fi
layer_tests --gtest_filter='-*CudnnPlans*'
[[ -z $all ]] || wait "$plans"
# The nets here are small, so a core each suits them. Tests of threads set their own number.
OMP_NUM_THREADS=1 "$venv/bin/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal \
  "${chosen[@]}" "$@"
