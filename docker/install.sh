#!/usr/bin/env bash
# The image's build step: compiles the wheel, and installs it into a new environment.
#   install.sh FOLDER
set -euo pipefail
target=$1 pip=$1/bin/pip libraries=()
[[ $SPDRF_CUDA == ON || $SPDRF_CUDA == OFF ]] || { echo "SPDRF_CUDA must be ON or OFF" >&2; exit 2; }
"python$(<.python-version)" -m venv "$target"
"$pip" install --quiet 'pip>=25.1'
if [[ $SPDRF_CUDA == ON ]]; then
  "$pip" install --quiet --group nvcc --target build/nvcc
  toolkit=$PWD/build/nvcc/nvidia/cu13
  ln -s lib "$toolkit/lib64"
  ln -s libcudart.so.13 "$toolkit/lib/libcudart.so"
  PATH=$toolkit/bin:$PATH libraries=(--group cuda)
fi
tools/wheel.sh build/dist
"$pip" install --quiet "${libraries[@]}" build/dist/*.whl
# The libraries' own tests take 60 MB.
find "$target"/lib/python3.*/site-packages -type d -name tests -prune -exec rm -r {} +
# For LD_LIBRARY_PATH, whatever the base's Python.
[[ $SPDRF_CUDA == OFF ]] || ln -s "$target"/lib/python3.*/site-packages/nvidia "$target"
