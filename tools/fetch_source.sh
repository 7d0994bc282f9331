#!/usr/bin/env bash
# Downloads the upstream tarball of a Debian source package or, failing that, the same archive from
# a git repository. It undoes any gzip and checks the result.
# The system's apt lists and settings are left as they are.
#   fetch_source.sh PACKAGE RELEASE SHA256 OUT [REPOSITORY COMMIT]
set -euo pipefail
package=$1 release=$2 sha256=$3 out=$4 repository=${5:-} commit=${6:-}

is_right() { sha256sum --check --status <<<"$sha256  $1"; }
[[ -f $out ]] && is_right "$out" && exit
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$(dirname "$out")"

from_mirror() {
  local apt=(apt-get -qq "-oDir::Etc::SourceList=$scratch/sources.list" -oDir::Etc::SourceParts=-
    "-oDir::State::Lists=$scratch/lists" "-oDir::Cache=$scratch/cache" "-oAPT::Sandbox::User=$(id -un)")
  # An old release's key may have left the keyring; the checksum is what we trust.
  echo "deb-src [trusted=yes] $1 $release main" >"$scratch/sources.list"
  (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" source --download-only "$package") >&2 &&
    zcat -f "$scratch"/*.orig.tar.*
}

from_git() {
  local git=(git -C "$scratch/git" -c core.autocrlf=false -c tar.umask=002)
  git init -q "$scratch/git" >&2 &&
    GIT_TERMINAL_PROMPT=0 "${git[@]}" fetch -q --depth 1 "$repository" "$commit" &&
    "${git[@]}" archive --format=tar "$commit"
}

try() {
  if "$@" >"$scratch/found" 2>>"$scratch/log" && is_right "$scratch/found"; then
    mv "$scratch/found" "$out"
    exit
  fi
}

# shellcheck disable=SC2016  # apt expands this format itself
mirrors=${SPDRF_DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info \
  --format '$(REPO_URI)' 'Component: main' 2>/dev/null || true)}
# Debian's own mirrors first: a machine may also list other vendors' repositories.
for mirror in $({ grep debian <<<"$mirrors" | grep -v security || true; echo "$mirrors"; } | awk '!seen[$0]++'); do
  try from_mirror "$mirror"
done
[[ -z $repository ]] || try from_git
cat "$scratch/log" >&2 2>/dev/null || true
echo "No mirror${repository:+, nor $repository,} gave the source of $package ($release) with SHA-256 $sha256." >&2
! command -v apt-get >/dev/null ||
  echo "Set SPDRF_DEBIAN_MIRROR to a mirror or archive that still has $release." >&2
exit 1
