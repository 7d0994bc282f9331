# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts: where the checkout, its environment and its build are.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${SPDRF_VENV:-$root/.venv}
build=${SPDRF_BUILD:-$root/build}
conda_prefix=$venv/conda # Only where set-up uses conda-forge.
PATH=$conda_prefix/bin:$PATH
