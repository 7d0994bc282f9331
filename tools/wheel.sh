#!/usr/bin/env bash
# Builds a wheel that carries Caffe, the libraries that it links, and their licences.
#   wheel.sh [FOLDER]     into dist/ by default
# With SPDRF_CUDA=ON it is for the GPU too, and needs NVIDIA's libraries installed beside it.
set -euo pipefail
out=$(realpath -m "${1:-dist}")
source "$(dirname "$0")/paths.sh"
cd "$root"
export SPDRF_TOOLCHAIN=apt # The licences come from Debian's packages.
export SPDRF_CUDA=${SPDRF_CUDA:-OFF} SPDRF_OPENCV=OFF
export SPDRF_BUILD=$build/wheel-cuda-$SPDRF_CUDA
export SPDRF_VENV=$SPDRF_BUILD/venv
tools/setup.sh wheel
PATH=$SPDRF_VENV/bin:$PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$scratch/plain" . \
  "-Cbuild-dir=$SPDRF_BUILD" "-Ccmake.define.SPDRF_CUDA=$SPDRF_CUDA" -Cinstall.strip=true
auditwheel repair --exclude 'libcublas*' --exclude 'libcudart*' --exclude 'libcudnn*' \
  --exclude 'libcurand*' --wheel-dir "$scratch/repaired" \
  "$scratch"/plain/*.whl 2>"$scratch/log" || { cat "$scratch/log" >&2; exit 1; }

wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl >/dev/null
cd "$scratch"/unpacked/*
licences=$(echo ./*.dist-info)/licenses
cp caffe/LICENSE "$licences/caffe"
for library in spdrf_caffe.libs/* libxsmm.a; do
  name=$(basename "$library" | sed -E 's/-[0-9a-f]{8}//') # auditwheel adds a hash.
  package=$(dpkg-query -S "*/$name" 2>/dev/null | grep -vm1 -e -cross: | cut -d: -f1) ||
    [[ $name == *.a ]]
  [[ -z $package ]] || cp "/usr/share/doc/$package/copyright" "$licences/$package"
done
mkdir -p "$out"
wheel pack --dest-dir "$out" .
