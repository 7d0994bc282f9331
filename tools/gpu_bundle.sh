#!/usr/bin/env bash
# Packs a CUDA build, its tests and its benchmark for an offline machine with CUDA 13, cuDNN 9 and
# Python 3.12. Unpack it there and run check.sh.
#   gpu_bundle.sh OUT.tar.xz
# It needs Python 3.12's headers here: python3.12 on PATH or in pyenv, or SPDRF_BUNDLE_PYTHON.
set -euo pipefail
[[ $# == 1 ]] || { echo "usage: $0 OUT.tar.xz" >&2; exit 2; }
out=$(realpath -m "$1")
source "$(dirname "$0")/paths.sh"
cd "$root"

include=$(PYENV_VERSION=3.12 "${SPDRF_BUNDLE_PYTHON:-python3.12}" -c \
  'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null || true)
[[ -f $include/Python.h ]] || {
  echo "No Python 3.12 with headers found; name one in SPDRF_BUNDLE_PYTHON." >&2
  exit 1
}
SPDRF_CUDA=ON SPDRF_TOOLCHAIN=apt tools/setup.sh

cmake -B "$build" -DBUNDLE_PYTHON_INCLUDE="$include" >/dev/null
build_targets bundle_pycaffe layer_tests

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/spdrf-gpu
mkdir -p "$bundle"/{lib,licences,tools}
cp -r LICENSE pyproject.toml prototxt python "$build/layer_tests" tools/check.sh "$bundle"
cp -r tools/benchmark "$bundle/tools"
packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
cp -r "$packages"/{caffe,spdrf,spdrf_caffe-*.dist-info} "$bundle/python"
mv "$bundle/python/caffe/libcaffe.so" "$bundle/lib"
cp "$build/bundle-python/_caffe.so" "$bundle/python/caffe"

# Every library of Debian's but the C and C++ runtimes, which any Linux has, with its licence.
ldd "$build/libcaffe.so" | awk '$3 ~ /^\// {print $3}' |
  grep -vE '/lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s|cudart|cublas|cublasLt|curand|cudnn)\.so' |
  while read -r library; do
    cp "$library" "$bundle/lib"
    package=$(dpkg-query -S "*/$(basename "$(realpath "$library")")" | head -n 1 | cut -d: -f1)
    cp "/usr/share/doc/$package/copyright" "$bundle/licences/$package"
  done
strip "$bundle"/{layer_tests,lib/libcaffe.so,python/caffe/_caffe.so}
tar -C "$scratch" --exclude=__pycache__ -c spdrf-gpu | xz -T0 -3 >"$out"
echo "Wrote $out ($(du -m "$out" | cut -f1) MB)"
