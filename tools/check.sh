#!/usr/bin/env bash
# Runs from the root of an unpacked tools/gpu_bundle.sh archive, with no network.
#   check.sh         the layer tests, CPU against GPU, the demo's paces and the benchmark, on GPU 0
#   check.sh --cpu   the same steps without a GPU
#   check.sh -- CMD  run CMD with the bundle's libraries, as in `-- python3 -m spdrf train --gpu 0`
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
libraries=$here/lib:$packages/nvidia/cu13/lib:$packages/nvidia/cudnn/lib
export LD_LIBRARY_PATH=$libraries:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/cuda/lib64
export PYTHONPATH=$here/python${PYTHONPATH:+:$PYTHONPATH}
export SPDRF_CACHE=${SPDRF_CACHE:-$here/cache}

case ${1:-} in
  --) exec "${@:2}" ;;
  --cpu) export CUDA_VISIBLE_DEVICES=""; device=() benchmark=(--rehearse) ;;
  "") device=(--gpu 0) benchmark=() ;;
  *) echo "usage: $0 [--cpu | -- COMMAND]" >&2; exit 2 ;;
esac
cd "$here" || exit
# Without this, a machine with no GPU would pass by skipping every GPU test.
"$python" -m spdrf time prototxt/demo/net.prototxt "${device[@]}" >/dev/null || exit

mkdir -p logs
rm -rf runs/check
table="" failed=0
step() {
  local name=$1 summary=$2 started=$SECONDS verdict=ok
  echo "$name ..." >&2
  "${@:3}" >"logs/$name.log" 2>&1 || { verdict=FAILED failed=1; tail -n 30 "logs/$name.log" >&2; }
  table+=$(printf '%-12s %-6s %4d s  %s' "$name" $verdict $((SECONDS - started)) \
    "$(grep -E "$summary" "logs/$name.log" | tr -s ' \n' ' ')")$'\n'
}
step layers '^\[ +(PASSED|SKIPPED|FAILED) +\] [0-9]' ./layer_tests --gtest_brief=1
step cpu-vs-gpu ' (passed|skipped|failed).* in ' "$python" -m pytest -q python/tests/net/test_engines.py \
  python/tests/run/test_gpu_runs.py
step demo '^(drf|sp-capped) .*MAE' "$python" -m spdrf train "${device[@]}" --no-report --out runs/check
step benchmark '^$' "$python" tools/benchmark/gpu_table.py "${benchmark[@]}"
echo
tail -n 11 logs/benchmark.log
printf '\n%s' "$table"
exit $failed
