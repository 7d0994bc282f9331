# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts: where the checkout, its environment and its build are, and two helpers.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${SPDRF_VENV:-$root/.venv}
build=${SPDRF_BUILD:-$root/build}
conda_prefix=$venv/conda # Only where set-up uses conda-forge.
PATH=$conda_prefix/bin:$PATH

build_targets() { cmake --build "$build" --parallel "$(nproc)" --target "$@"; }

# Runs a command on the code that CPUs without AVX-512, and those without AVX2, get.
on_lesser_cpus() {
  LIBXSMM_TARGET=hsw ONEDNN_MAX_CPU_ISA=AVX2 "$@"
  LIBXSMM_TARGET=generic ONEDNN_MAX_CPU_ISA=SSE41 "$@"
}
