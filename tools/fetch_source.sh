#!/usr/bin/env bash
# Downloads the upstream tarball of a Debian source package, and checks it.
# The system's apt lists and settings are left as they are.
#   fetch_source.sh PACKAGE RELEASE SHA256 OUT
set -euo pipefail
package=$1 release=$2 sha256=$3 out=$4

is_right() { sha256sum --check --status <<<"$sha256  $1"; }
[[ -f $out ]] && is_right "$out" && exit

# shellcheck disable=SC2016  # apt expands this format itself
mirrors=${SPDRF_DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info \
  --format '$(REPO_URI)' 'Component: main' | awk '!seen[$0]++')}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$(dirname "$out")"
apt=(apt-get -qq "-oDir::Etc::SourceList=$scratch/sources.list" -oDir::Etc::SourceParts=-
  "-oDir::State::Lists=$scratch/lists" "-oDir::Cache=$scratch/cache" "-oAPT::Sandbox::User=$(id -un)")

# Debian's own mirrors first: a machine may also list other vendors' repositories.
for mirror in $(grep debian <<<"$mirrors" | grep -v security) $mirrors; do
  # An old release's key may have left the keyring; the checksum is what we trust.
  echo "deb-src [trusted=yes] $mirror $release main" >"$scratch/sources.list"
  (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" source --download-only "$package") \
    >>"$scratch/log" 2>&1 || continue
  for tarball in "$scratch"/*.orig.tar.*; do
    is_right "$tarball" && mv "$tarball" "$out" && exit
  done
done
cat "$scratch/log" >&2 || true
echo "No mirror gave the source of $package ($release) with SHA-256 $sha256." >&2
echo "Set SPDRF_DEBIAN_MIRROR to a mirror or archive that still has $release." >&2
exit 1
