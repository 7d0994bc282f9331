#!/usr/bin/env bash
# Installs what is missing and builds what has changed; returns at once when neither is needed.
#   setup.sh [test] [lint] [wheel]     also install those groups of pyproject.toml
# SPDRF_CUDA=ON|OFF and SPDRF_TOOLCHAIN=apt|conda override its choices, and SPDRF_OPENCV=ON adds
# Caffe's code that decodes images. SPDRF_VENV and SPDRF_BUILD move the two folders that it writes.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/paths.sh
source tools/toolchain.sh

say() { echo "setup: $*" >&2; }
fail() { say "$@" && exit 1; }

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

for switch in SPDRF_CUDA SPDRF_OPENCV; do
  [[ ${!switch:-} =~ ^(ON|OFF|)$ ]] || fail "$switch must be ON or OFF, not '${!switch}'"
done

# Like that of CUDA, this choice holds for later commands.
built_opencv() { cat "$build/opencv-choice" 2>/dev/null || echo OFF; }
opencv=${SPDRF_OPENCV:-$(built_opencv)}
[[ $opencv == OFF ]] || apt_packages+=("${apt_opencv[@]}") conda_packages+=("${conda_opencv[@]}")

choose_toolchain
nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v "${CUDACXX:-nvcc}" || true)
cuda=OFF
[[ $nvcc && $("$nvcc" --version) == *"release 13."* ]] && cuda=ON
[[ ${SPDRF_CUDA:-} != ON || $cuda == ON ]] ||
  fail "SPDRF_CUDA=ON needs CUDA 13's nvcc, on PATH or in CUDACXX"
# A choice made once holds for later commands, as does a CUDA build where nvcc is not loaded.
[[ ! -f $venv/built-cuda-ON.stamp ]] || cuda=ON
mkdir -p "$build"
[[ ${SPDRF_CUDA:-} ]] && echo "$SPDRF_CUDA" >"$build/cuda-choice"
[[ -f $build/cuda-choice ]] && cuda=$(<"$build/cuda-choice")

# Jobs started together take turns.
exec 9>"$build/setup.lock"
flock 9

stamp=$venv/built-cuda-$cuda.stamp
if [[ ! -f $stamp || $opencv != "$(built_opencv)" || $(find CMakeLists.txt pyproject.toml layers python/spdrf/net/pace.proto \
  tools/packages.sh -path layers/tests -prune -o -newer "$stamp" -print -quit) ]]; then
  install_toolchain
  use_toolchain
  if [[ ! -f $venv/created.stamp ]]; then
    say "creating $venv"
    "$python" -m venv "$venv"
    [[ $toolchain == apt ]] || ln -sf "$conda_prefix/bin/dot" "$venv/bin" # For caffe.draw.
    "$venv/bin/pip" install --quiet 'pip>=25.1'
    touch "$venv/created.stamp"
  fi
  install_group build
  if [[ $cuda == ON ]] && ! system_has_nvidia_libraries; then install_group cuda; fi
  say "building Caffe and our layers (CUDA $cuda, OpenCV $opencv; minutes the first time; log: $build/build.log)"
  rm -f "$venv"/built-cuda-*.stamp
  echo "$opencv" >"$build/opencv-choice"
  touch "$build/started.stamp"
  if ! CUDACXX=$nvcc CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) "$venv/bin/pip" install --verbose \
    --no-build-isolation --editable ".[pycaffe,sklearn]" "-Cbuild-dir=$build" \
    "-Ccmake.define.SPDRF_CUDA=$cuda" "-Ccmake.define.SPDRF_OPENCV=$opencv" \
    >"$build/build.log" 2>&1; then
    grep -E -A6 'error|Error' "$build/build.log" | head -n 60 >&2
    fail "the build failed; all of its output is in $build/build.log"
  fi
  mv "$build/started.stamp" "$stamp"
fi
for group in "$@"; do
  if [[ $group == test && $toolchain == apt ]] && ! command -v chromedriver >/dev/null; then
    install_with_apt "${browser_packages[@]}" || say "without Chromium, one test will be skipped"
  fi
  install_group "$group"
done
