# shellcheck shell=bash disable=SC2154
# Sourced by the checks that start from nothing. They run as root, on Debian.
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
certificates=/etc/host-certificates.crt

need() {
  for program in "$@"; do
    command -v "$program" >/dev/null ||
      { apt-get update -qq && apt-get install -qq --no-install-recommends "$program" >/dev/null; }
  done
}

# From this machine's mirror, with the certificates that this machine trusts in $certificates.
#   bare_debian RELEASE FOLDER
bare_debian() {
  local mirror
  need debootstrap
  # shellcheck disable=SC2016  # apt expands this format itself
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  debootstrap --variant=minbase "$1" "$2" "$mirror" >/dev/null
  rm -r "$2"/var/cache/apt/* "$2"/var/lib/apt/lists/*
  cp /etc/ssl/certs/ca-certificates.crt "$2$certificates"
}

# Copies this machine's Python into a bare Debian's /usr/local. It must be one that can be moved.
#   add_python FOLDER
add_python() {
  local name prefix
  name=python$(<"$root/.python-version")
  prefix=$("$name" -c 'import sys; print(sys.base_prefix)')
  [[ $prefix != /usr ]] || { echo "$name must have a folder of its own, as pyenv's has" >&2; exit 1; }
  cp -a --remove-destination "$prefix"/{bin,include,lib} "$1/usr/local"
}

# The last commit, as git checks it out on Windows.
check_out() { git clone -q --no-local -c core.autocrlf=true -c core.symlinks=false "$root" "$1"; }
