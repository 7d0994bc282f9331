#!/usr/bin/env bash
# Builds the image with Podman, and tries it as users run it. Run as root, on Debian.
#   check_image.sh [cpu] [cuda]     both by default
# The base is SPDRF_BASE_IMAGE or, so that no registry is needed, a bare Debian 12 made here from
# this machine's apt mirror, which trusts the certificates that this machine trusts.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
cd "$root"
(($#)) || set -- cpu cuda
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
command -v podman runc debootstrap | wc -l | grep -qx 3 ||
  { apt-get update -qq && apt-get install -qq --no-install-recommends podman runc debootstrap; }
podman() { command podman --runtime runc "$@"; }

base=${SPDRF_BASE_IMAGE:-spdrf-base}
if [[ -z ${SPDRF_BASE_IMAGE:-} ]] && ! podman image exists "$base"; then
  # shellcheck disable=SC2016  # apt expands this format itself
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
  debootstrap --variant=minbase bookworm "$scratch/base" "$mirror" >/dev/null
  rm -r "$scratch"/base/var/cache/apt/* "$scratch"/base/var/lib/apt/lists/*
  install -D /etc/ssl/certs/ca-certificates.crt "$scratch/base/etc/host-certificates.crt"
  tar -C "$scratch/base" -c . | podman import --quiet - "$base" \
    --change ENV=PIP_CERT=/etc/host-certificates.crt \
    --change ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
fi

for target in "$@"; do
  image=spdrf-caffe:$target work=$scratch/$target
  run() { podman run --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 "$@"; }
  podman build --network host --build-arg "BASE=$base" --target "$target" -t "$image" \
    -f docker/Dockerfile .
  size=$(podman image inspect --format '{{.Size}}' "$image")
  [[ $target == cuda ]] || ((size < 10 ** 9))

  echo "== The demo, with no network and no compiler, and not as root"
  run --rm "$image" ./tools/run_pace.sh | tail -n 4
  run --rm "$image" sh -c '[ "$(id -u)" != 0 ] && ! command -v g++'
  if [[ $target == cuda ]]; then
    echo "== It is a CUDA build"
    { run --rm "$image" spdrf train --gpu 0 2>&1 || true; } | grep "there is no GPU 0"
  fi

  echo "== An edited recipe and its results pass through mounts, under --user; a stop saves"
  install -d -o 4321 "$work/runs"
  cp -r prototxt/demo "$work/recipe"
  sed -i 's/^pretrain_steps: .*/pretrain_steps: 4000/' "$work/recipe/pace.prototxt"
  mounted=(--user 4321:4321 -v "$work/runs:/spdrf/runs" -v "$work/recipe:/spdrf/mine:ro" "$image")
  command=(./tools/run_pace.sh --recipe mine --method drf)
  container=$(run --detach "${mounted[@]}" "${command[@]}")
  timeout 120 sh -c "until grep -qs 'Iteration 50' '$work/runs/mine/caffe.log'; do sleep 0.1; done"
  podman stop "$container" >/dev/null
  [[ $(podman wait "$container") == 130 && $(find "$work/runs" -name 'snapshot-*') ]]
  podman rm "$container" >/dev/null
  run --rm "${mounted[@]}" "${command[@]}" | tail -n 2
  [[ $(stat -c %u "$work/runs/mine/report.html") == 4321 ]]
  echo "== $image passed, and takes $((size / 10 ** 6)) MB"
done
