#!/usr/bin/env bash
# Installs what is missing and builds what has changed; returns at once when neither is needed.
#   setup.sh [test] [lint] [wheel]     also install those groups of pyproject.toml
# SPDRF_CUDA=ON|OFF overrides the choice of a CUDA build. SPDRF_VENV and SPDRF_BUILD move the
# two folders that this writes.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/paths.sh

say() { echo "setup: $*" >&2; }

install_system_packages() {
  local missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing system packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # One unreachable third-party repository must not stop us.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_group() {
  [[ $venv/group-$1.stamp -nt pyproject.toml ]] && return
  say "installing the Python packages of group '$1' into $venv"
  "$venv/bin/pip" install --quiet --group "$1"
  touch "$venv/group-$1.stamp"
}

system_has_nvidia_libraries() {
  printf '#include <%s>\n' cublas_v2.h curand.h cudnn.h | "$nvcc" -E -x cu - -o /dev/null 2>/dev/null &&
    /sbin/ldconfig -p | grep libcudnn.so.9 >/dev/null
}

nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v "${CUDACXX:-nvcc}" || true)
cuda=OFF
[[ $nvcc && $("$nvcc" --version) == *"release 13."* ]] && cuda=ON
if [[ ${SPDRF_CUDA:-} == ON && $cuda == OFF ]]; then
  say "SPDRF_CUDA=ON needs CUDA 13's nvcc, on PATH or in CUDACXX"
  exit 1
fi
# A choice made once holds for later commands.
mkdir -p "$build"
[[ ${SPDRF_CUDA:-} ]] && echo "$SPDRF_CUDA" >"$build/cuda-choice"
[[ -f $build/cuda-choice ]] && cuda=$(<"$build/cuda-choice")

# Jobs started together take turns.
exec 9>"$build/setup.lock"
flock 9

stamp=$venv/built-cuda-$cuda.stamp
if [[ ! -f $stamp || $(find CMakeLists.txt pyproject.toml layers python/spdrf/net/pace.proto \
  -path layers/tests -prune -o -newer "$stamp" -print -quit) ]]; then
  install_system_packages ca-certificates cmake g++ git graphviz ninja-build patch python3-dev \
    python3-venv liblmdb-dev \
    libboost-filesystem-dev libboost-python-dev libboost-thread-dev libgflags-dev \
    libgoogle-glog-dev libgtest-dev libhdf5-dev libopenblas-openmp-dev libprotobuf-dev \
    protobuf-compiler
  [[ $(uname -m) != x86_64 ]] || install_system_packages libxsmm-dev
  if [[ ! -f $venv/created.stamp ]]; then
    say "creating $venv"
    /usr/bin/python3 -m venv "$venv" # The system's Boost.Python is built for this Python.
    "$venv/bin/pip" install --quiet 'pip>=25.1'
    touch "$venv/created.stamp"
  fi
  install_group build
  if [[ $cuda == ON ]] && ! system_has_nvidia_libraries; then install_group cuda; fi
  say "building Caffe and our layers (CUDA $cuda; minutes the first time; log: $build/build.log)"
  rm -f "$venv"/built-cuda-*.stamp
  touch "$build/started.stamp"
  if ! CUDACXX=$nvcc CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) "$venv/bin/pip" install --verbose \
    --no-build-isolation --editable ".[pycaffe]" "-Cbuild-dir=$build" "-Ccmake.define.SPDRF_CUDA=$cuda" \
    >"$build/build.log" 2>&1; then
    grep -E -A6 'error|Error' "$build/build.log" | head -n 60 >&2
    say "the build failed; all of its output is in $build/build.log"
    exit 1
  fi
  mv "$build/started.stamp" "$stamp"
fi
for group in "$@"; do
  [[ $group != test ]] || install_system_packages chromium chromium-driver
  install_group "$group"
done
