#!/usr/bin/env bash
# Sets up on first use, then runs `spdrf train` with the given options. No options: the demo.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
# The container has no sources: everything is installed already.
[[ ! -d $root/layers ]] || "$root/tools/setup.sh"
exec "$venv/bin/spdrf" train "$@"
