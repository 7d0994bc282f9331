#!/usr/bin/env bash
# Builds the image from the last commit, and tries it as users run it. Run as root, on Debian.
#   check_image.sh [cpu] [cuda]     both by default
# It uses Docker if that is running, and otherwise Podman. The base is SPDRF_BASE_IMAGE or, so that
# no registry is needed, a bare Debian 12 made here, with this machine's Python.
set -euo pipefail
source "$(dirname "$0")/paths.sh"
source "$root/tools/clean_room.sh"
(($#)) || set -- cpu cuda
engine=(docker)
docker info &>/dev/null || { need podman runc && engine=(podman --runtime runc); }
docker() { command "${engine[@]}" "$@"; }
check_out "$scratch/checkout"
cd "$scratch/checkout"

base=${SPDRF_BASE_IMAGE:-spdrf-base}
if [[ -z ${SPDRF_BASE_IMAGE:-} ]] && ! docker image inspect "$base" &>/dev/null; then
  bare_debian bookworm "$scratch/base"
  add_python "$scratch/base"
  # As in the slim image that it stands in for.
  strip --strip-unneeded "$scratch"/base/usr/local/{bin/python3.??,lib/libpython3.*.so.*}
  rm -rf "$scratch"/base/usr/share/{info,locale,man}/*
  tar -C "$scratch/base" -c . | docker import --change "ENV PIP_CERT=$certificates" \
    --change "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" - "$base"
fi

for target in "$@"; do
  image=spdrf-caffe:$target work=$scratch/$target options=()
  run() { docker run --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 "$@"; }
  [[ $target == cpu ]] || options=(--build-arg SPDRF_CUDA=ON)
  for name in SPDRF_DEBIAN_MIRROR SPDRF_CAFFE_REPOSITORY; do options+=(--build-arg "$name=${!name:-}"); done
  docker build --network host --build-arg "BASE=$base" "${options[@]}" -t "$image" -f docker/Dockerfile .
  size=$(docker image inspect --format '{{.Size}}' "$image")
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
  docker stop "$container" >/dev/null
  [[ $(docker wait "$container") == 130 && $(find "$work/runs" -name 'snapshot-*') ]]
  docker rm "$container" >/dev/null
  run --rm "${mounted[@]}" "${command[@]}" | tail -n 2
  [[ $(stat -c %u "$work/runs/mine/report.html") == 4321 ]]

  echo "== As Apptainer runs it: a read-only root, and the user's own home and working folder"
  install -d -o 4321 "$work/home" "$work/elsewhere"
  run --rm --read-only --tmpfs /tmp --user 4321:4321 -e HOME=/home/own -v "$work/home:/home/own" \
    -v "$work/elsewhere:/project" --workdir /project "$image" | tail -n 1
  [[ -s $work/elsewhere/runs/demo/report.html && -d $work/home/.cache/spdrf ]]
  echo "== $image passed, and takes $((size / 10 ** 6)) MB"
done
