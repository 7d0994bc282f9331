#!/usr/bin/env bash
# Runs the C++ tests, on the CPU, under AddressSanitizer, LeakSanitizer and UBSan.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
tools/setup.sh
cmake -B "$build/sanitized" -G Ninja -DPython_EXECUTABLE="$venv/bin/python" \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" >/dev/null
cmake --build "$build/sanitized" --target layer_tests --parallel "$(nproc)"
for target in "" hsw generic; do
  env ${target:+LIBXSMM_TARGET=$target} "$build/sanitized/layer_tests" --gtest_brief=1 "$@"
done
