# shellcheck shell=bash disable=SC2154
# Sourced by setup.sh: the compiler and libraries from apt, or else those and Python from conda-forge.
source tools/packages.sh
wanted_python=$(<.python-version)
use_conda="SPDRF_TOOLCHAIN=conda needs neither apt nor root"

# Whether the C library is this version or a later one.
has_glibc() { printf '%s\n' "glibc $1" "$(getconf GNU_LIBC_VERSION)" | sort --check=quiet --version-sort; }

missing_from_apt() {
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      echo "$package"
  done
}

can_be_root() {
  ((EUID == 0)) || { command -v sudo && { [[ " $(id -nG) " =~ \ (sudo|admin|wheel)\  ]] || sudo -n true; }; }
} &>/dev/null

# Debian 12 and Ubuntu 24.04 are the first with GCC 12 and CMake 3.25.
is_recent_debian() { command -v apt-get >/dev/null && has_glibc 2.36; }

# The path of that Python, if it is installed with its headers and can make environments.
installed_python() {
  "python$wanted_python" -c 'import ensurepip, os, sys, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")
print(os.path.realpath(sys.executable))' 2>/dev/null
}

why_not_apt() {
  if ! is_recent_debian; then
    echo "this system is not Debian 12, Ubuntu 24.04 or later"
  elif [[ $(missing_from_apt "${apt_packages[@]}") ]] && ! can_be_root; then
    echo "apt's packages need root or sudo"
  elif [[ ! -f $venv/created.stamp && -z $(installed_python) ]]; then
    echo "there is no python$wanted_python on PATH with its headers and venv"
  fi
}

# Sets `toolchain`, `python`, `prefix` and `conda`, or stops. It changes nothing on the machine.
choose_toolchain() {
  local made="" why="" version
  has_glibc 2.28 || fail "this needs Linux with glibc 2.28 or later, as the Python packages do; use the container"
  [[ ! -f $venv/created.stamp ]] || made=apt
  [[ ! -d $conda_prefix/conda-meta ]] || made=conda
  toolchain=${SPDRF_TOOLCHAIN:-$made}
  [[ $toolchain == conda ]] || why=$(why_not_apt)
  [[ $toolchain || $why ]] || toolchain=apt
  toolchain=${toolchain:-conda}
  [[ $toolchain == apt || $toolchain == conda ]] ||
    fail "SPDRF_TOOLCHAIN must be apt or conda, not '$toolchain'"
  [[ ${made:-$toolchain} == "$toolchain" ]] ||
    fail "$venv was made with $made. To change, remove it and $build, or set SPDRF_VENV and SPDRF_BUILD"
  version=$(sed -nE 's/^version = ([0-9]+\.[0-9]+).*/\1/p' "$venv/pyvenv.cfg" 2>/dev/null || true)
  [[ ${version:-$wanted_python} == "$wanted_python" ]] ||
    fail "$venv has Python $version, but this needs $wanted_python. Remove it and $build"
  if [[ $toolchain == apt ]]; then
    [[ -z $why ]] || fail "$why. ${made:+Remove $venv and $build. }$use_conda"
    python=$(installed_python || true) prefix=/usr
    return
  fi
  python=$conda_prefix/bin/python prefix=$conda_prefix
  conda_packages+=("python=$wanted_python")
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
  if [[ $toolchain == conda ]]; then
    install_with_conda "${conda_packages[@]}"
  else
    install_with_apt "${apt_packages[@]}" || fail "apt failed. $use_conda"
  fi
}

# So that no other conda environment or module that the user has loaded gets into the build.
use_toolchain() {
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=gcc CXX=g++
  unset CONDA_PREFIX CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CMAKE_ARGS HDF5_ROOT PYTHONPATH \
    CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
}
