#!/usr/bin/env bash
# Runs the README's two commands on the last commit, in a bare Debian. Run as root, on Debian.
#   check_setup.sh conda [RELEASE]     as an ordinary user, who has only this machine's micromamba
#   check_setup.sh apt [RELEASE]       as root, with this machine's Python
# RELEASE is bookworm for conda and trixie for apt. SPDRF_TEST_DATA is passed on.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
case ${1:-} in
  conda) release=${2:-bookworm} user=1000 ;;
  apt) release=${2:-trixie} user=0 ;;
  *) echo "usage: $0 conda|apt [RELEASE]" >&2; exit 2 ;;
esac
[[ $1 == apt ]] || micromamba=$(type -P micromamba) || { echo "micromamba is not on PATH" >&2; exit 1; }
source "$root/tools/clean_room.sh"
system=$scratch/system home=/home/researcher
bare_debian "$release" "$system"
[[ $1 == conda ]] || add_python "$system"
cp /etc/hosts /etc/resolv.conf "$system/etc"
chroot "$system" useradd --uid 1000 --create-home researcher
check_out "$system$home/spdrf-caffe"
mkdir "$system/data" "$system$home/bin"
chown -R "$user:$user" "$system$home"

inside() {
  local variables=("HOME=$home" "PATH=$home/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" LANG=C.UTF-8
    {SSL_CERT_FILE,PIP_CERT,GIT_SSL_CAINFO}"=$certificates" ${SPDRF_TEST_DATA:+SPDRF_TEST_DATA=/data})
  mapfile -t -O ${#variables[@]} variables < <(env | grep -iE '^(HF_HUB_\w+|\w+_proxy)=')
  # The mounts end with their namespace.
  # shellcheck disable=SC2016
  unshare --mount --pid --fork bash -ec '
    mount --rbind "$1" "$1"
    mount -t proc proc "$1/proc"
    mount --rbind /dev "$1/dev"
    mount --rbind /sys "$1/sys"
    [[ -z ${SPDRF_TEST_DATA:-} ]] || mount --bind -o ro "$SPDRF_TEST_DATA" "$1/data"
    chroot --userspec "$2:$2" "$1" "${@:3}"' - "$system" "$user" \
    env -i -C "$home/spdrf-caffe" "${variables[@]}" "$@"
}

if [[ $1 == conda ]]; then
  echo "== Without micromamba, it says how to get it and installs nothing"
  { inside ./tools/run_pace.sh 2>&1 || true; } | grep "get micromamba"
  inside test ! -e .venv -a ! -e build
  install "$micromamba" "$system$home/bin"
  install -Dm644 "$system$certificates" "$system/etc/ssl/certs/ca-certificates.crt"
fi
for command in ./tools/run_pace.sh ./tools/test.sh; do
  echo "== $command"
  started=$SECONDS
  inside $command
  echo "== $command passed in $((SECONDS - started)) s"
done
