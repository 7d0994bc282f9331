#!/usr/bin/env bash
# Sets up on first use, then runs every test. Options go to pytest.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
tools/setup.sh test
cmake --build "$build" --target layer_tests --parallel "$(nproc)"
"$build/layer_tests" --gtest_brief=1
"$venv/bin/pytest" "$@"
