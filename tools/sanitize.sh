#!/usr/bin/env bash
# Runs the C++ tests, on the CPU, under AddressSanitizer, LeakSanitizer and UBSan.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
tools/setup.sh
build=$build/sanitized
cmake -B "$build" -G Ninja -DPython_EXECUTABLE="$venv/bin/python" \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" >/dev/null
build_targets layer_tests
"$build/layer_tests" --gtest_brief=1 "$@"
on_lesser_cpus "$build/layer_tests" --gtest_brief=1 "$@"
