# shellcheck shell=bash disable=SC2154
# Sourced by setup.sh: the compiler, libraries and Python, from apt or else from conda-forge.
source tools/packages.sh

missing_from_apt() {
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      echo "$package"
  done
}

can_be_root() {
  ((EUID == 0)) || { command -v sudo && { id -nG | grep -wE 'sudo|admin|wheel' || sudo -n true; }; }
} &>/dev/null

# Prints why not.
apt_can_serve() {
  # Debian 12 and Ubuntu 24.04 are the first with Python 3.11, GCC 12 and CMake 3.25.
  if ! dpkg --compare-versions "$(dpkg-query -Wf '${Version}' libc-bin)" ge 2.36; then
    echo "this system is not Debian 12, Ubuntu 24.04 or later"
  elif [[ $(missing_from_apt "${apt_packages[@]}") ]] && ! can_be_root; then
    echo "apt's packages need root or sudo"
  else
    return 0
  fi
  return 1
} 2>/dev/null

# Sets `toolchain`, `python` and `conda`, or stops. It changes nothing on the machine.
choose_toolchain() {
  local made="" why=""
  [[ ! -f $venv/created.stamp ]] || made=apt
  [[ ! -d $conda_prefix/conda-meta ]] || made=conda
  toolchain=${SPDRF_TOOLCHAIN:-$made}
  [[ $toolchain ]] || { why=$(apt_can_serve) && toolchain=apt || toolchain=conda; }
  [[ $toolchain == apt || $toolchain == conda ]] ||
    fail "SPDRF_TOOLCHAIN must be apt or conda, not '$toolchain'"
  [[ ${made:-$toolchain} == "$toolchain" ]] ||
    fail "$venv was made with $made. To change, remove it and $build, or set SPDRF_VENV and SPDRF_BUILD"
  if [[ $toolchain == apt ]]; then
    [[ $made ]] || why=$(apt_can_serve) || fail "$why. SPDRF_TOOLCHAIN=conda works on any Linux, without root"
    python=/usr/bin/python3 # The system's Boost.Python is built for this one.
    return
  fi
  python=$conda_prefix/bin/python
  conda=$(type -P micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}" | sed -n 1p || true)
  [[ $conda || $made ]] || fail "${why:+$why, so }the build uses conda-forge, but there is no micromamba, \
mamba or conda. Nothing was installed. Load your cluster's module for one, or get micromamba, which is \
one file and needs no root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

install_with_apt() {
  local missing as_root=()
  mapfile -t missing < <(missing_from_apt "$@")
  ((${#missing[@]})) || return 0
  can_be_root || { say "these packages need root or sudo: ${missing[*]}" && return 1; }
  say "installing system packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # One unreachable third-party repository must not stop us.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_with_conda() {
  local record=$conda_prefix/installed action=create
  ! grep -qsxF -- "$*" "$record" || return 0
  [[ $conda ]] || fail "these packages need micromamba, mamba or conda on PATH: $*"
  [[ ! -d $conda_prefix/conda-meta ]] || action=install
  say "installing a compiler, libraries and Python from conda-forge into $conda_prefix"
  "$conda" $action --yes --prefix "$conda_prefix" --override-channels -c conda-forge "$@" \
    >"$build/conda.log" 2>&1 || fail "$conda failed:"$'\n'"$(tail -n 30 "$build/conda.log")"
  echo "$*" >"$record"
}

install_toolchain() {
  local -n packages=${toolchain}_packages
  "install_with_$toolchain" "${packages[@]}"
}

# So that no other conda environment or module that the user has loaded gets into the build.
use_toolchain() {
  local prefix=${python%/bin/*}
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=gcc CXX=g++
  unset CONDA_PREFIX CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CMAKE_ARGS
}
