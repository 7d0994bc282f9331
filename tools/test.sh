#!/usr/bin/env bash
# Sets up on first use, then runs every test. Options go to pytest.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
tools/setup.sh test
cmake --build "$build" --target layer_tests --parallel "$(nproc)"
export SPDRF_TEST_NETS=$build/nets
rm -rf "$SPDRF_TEST_NETS" && mkdir "$SPDRF_TEST_NETS"
for recipe in prototxt/*/; do
  "$venv/bin/spdrf" expand "$recipe/net.prototxt" >"$SPDRF_TEST_NETS/$(basename "$recipe")"
done
"$build/layer_tests" --gtest_brief=1 | grep -vE ': Skipped$|^no GPU$|^\[  SKIPPED \] .*/|^$'
# Again on the code that CPUs without AVX-512, and those without AVX2, run.
for target in hsw generic; do
  LIBXSMM_TARGET=$target "$build/layer_tests" --gtest_brief=1 --gtest_filter='*/Cpu:*/CpuLean:LeafUpdate*'
done
"$venv/bin/pytest" "$@"
