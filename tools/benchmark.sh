#!/usr/bin/env bash
# Times us against PyTorch, ONNX Runtime, OpenVINO and cleanlab, which it installs apart from the
# product's own environment.
#   benchmark.sh [cpu|gpu|features] [--help for the table's options]
set -euo pipefail
source "$(dirname "$0")/paths.sh"
table=cpu
if [[ ${1:-} =~ ^(cpu|gpu|features)$ ]]; then table=$1 && shift; fi
"$root/tools/setup.sh"
peer=${SPDRF_PEER:-$build/peer}
if [[ $table == features ]]; then
  # In our own process, so that both sides have the same NumPy and scikit-learn.
  "$root/tools/setup.sh" test
  [[ -d $peer-cleanlab ]] || "$venv/bin/pip" install --quiet --no-deps --target "$peer-cleanlab" cleanlab termcolor
  export PYTHONPATH=$peer-cleanlab OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
  exec "$venv/bin/python" "$root/tools/benchmark/features_table.py" "$@"
fi
if ! "$peer/bin/python" -c 'import importlib.metadata as m; m.version("torch"), m.version("nncf"), m.version("timm")' 2>/dev/null; then
  echo "benchmark: installing the peers into $peer" >&2
  "$venv/bin/python" -m venv "$peer"
  "$peer/bin/pip" install --quiet nncf numpy onnx onnxruntime openvino timm torch
fi
exec "$venv/bin/python" "$root/tools/benchmark/${table}_table.py" --peer-python "$peer/bin/python" "$@"
