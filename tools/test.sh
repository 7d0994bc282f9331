#!/usr/bin/env bash
# Sets up on first use, then runs every test. Options go to pytest.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
tools/setup.sh test
cmake --build "$build" --target layer_tests --parallel "$(nproc)"
"$build/layer_tests" --gtest_brief=1 | grep -vE ': Skipped$|^no GPU$|^\[  SKIPPED \] .*/|^$'
# Again on the code that CPUs without AVX-512, and those without AVX2, run.
for target in hsw generic; do
  LIBXSMM_TARGET=$target "$build/layer_tests" --gtest_brief=1 --gtest_filter='*/Cpu:LeafUpdate*'
done
"$venv/bin/pytest" "$@"
