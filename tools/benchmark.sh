#!/usr/bin/env bash
# Times us against PyTorch, ONNX Runtime and OpenVINO, which it installs apart from the product's own environment.
#   benchmark.sh [cpu|gpu] [--help for the table's options]
set -euo pipefail
source "$(dirname "$0")/paths.sh"
table=cpu
if [[ ${1:-} == cpu || ${1:-} == gpu ]]; then table=$1 && shift; fi
"$root/tools/setup.sh"
peer=${SPDRF_PEER:-$build/peer}
if ! "$peer/bin/python" -c 'import importlib.metadata as m; m.version("torch"), m.version("openvino")' 2>/dev/null; then
  echo "benchmark: installing the peers into $peer" >&2
  "$venv/bin/python" -m venv "$peer"
  "$peer/bin/pip" install --quiet numpy onnx onnxruntime openvino torch
fi
exec "$venv/bin/python" "$root/tools/benchmark/${table}_table.py" --peer-python "$peer/bin/python" "$@"
