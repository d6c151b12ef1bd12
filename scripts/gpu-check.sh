#!/usr/bin/env bash
# Builds for this machine's GPU, runs the tests and compute-sanitizer, and times the workloads. Needs no network.
#
# Uses the PyTorch of $PYTHON (default python3), and leaves its logs in $GPU_LOGS (default build-gpu/logs).
# A failed stage does not stop the later ones. $GPU_STAGES picks among "tests bench sanitizer".
set -euo pipefail
cd "$(dirname "$0")/.."

stages=" ${GPU_STAGES:-tests bench sanitizer} "
logs=${GPU_LOGS:-build-gpu/logs}
mkdir -p "$logs"
if [ -z "${CUDAARCHS:-}" ]; then
  CUDAARCHS=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .) || {
    echo "nvidia-smi finds no GPU. Without one, run: make cuda-proof" >&2
    exit 1
  }
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
fi

failed=()
# Runs a command within a time limit, into a log whose end it shows on failure.
stage() {
  local name=$1 limit=$2 log=$3 status=0
  shift 3
  timeout "$limit" "$@" >"$logs/$log.log" 2>&1 || status=$?
  if [ $status = 0 ]; then
    echo "passed at ${SECONDS} s: $name"
  else
    tail -n 25 "$logs/$log.log"
    echo "FAILED at ${SECONDS} s with status $status (124 is a timeout, 77 no GPU): $name; see $logs/$log.log"
  fi
  return $status
}

stage configure 120 configure cmake -S . -B build-gpu -DPython_EXECUTABLE="$(command -v "${PYTHON:-python3}")" \
  -DCMAKE_PREFIX_PATH="$PWD/build-gpu-deps/usr" -DCMAKE_CUDA_ARCHITECTURES="$CUDAARCHS" -DDISCOSPHERE_CUDA=ON \
  -DDISCOSPHERE_TESTS=ON -DDISCOSPHERE_SANITIZED_TESTS=OFF $(command -v ninja >/dev/null && echo -G Ninja)
stage build 3600 build cmake --build build-gpu --parallel "${JOBS:-$(nproc)}" \
  --target device_gpu_tests discosphere_gpu_bench

if [[ $stages == *" tests "* ]]; then
  stage tests 150 tests ctest --test-dir build-gpu --output-on-failure --no-tests=error --parallel 4 --timeout 140 \
    --label-regex '^gpu_(device|binaries)$' || failed+=(tests)
  if grep -qF '***Skipped' "$logs/tests.log"; then
    echo "FAILED: the tests found no GPU"
    failed+=("skipped tests")
  fi
fi

if [[ $stages == *" bench "* ]]; then
  stage benchmark 150 bench build-gpu/tests/cuda/discosphere_gpu_bench cuda bench/workloads.json \
    bench/gpu_workloads.json && cat "$logs/bench.log" || failed+=(benchmark)
fi

if [[ $stages == *" sanitizer "* ]]; then
  # Without the caching allocator, every tensor ends where its allocation does.
  sanitize() {
    stage "compute-sanitizer $1, $2 sums" 120 "$1-$2" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=1 \
      DISCOSPHERE_TEST_SUMS="$2" compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=run_kernel \
      build-gpu/tests/cuda/device_gpu_tests --gtest_filter="$3"
  }
  all='GpuConv.*:GpuAttention.*:GpuResample.*'
  with_barriers='GpuConv.LongRuns*:GpuAttention.LongRuns*:GpuResample.AnyTwoGrids'
  running=()
  sanitize memcheck vector "$all" & running+=($!)
  sanitize memcheck gather "$all" & running+=($!)
  sanitize racecheck gather "$with_barriers" & running+=($!)
  sanitize synccheck gather "$with_barriers" & running+=($!)
  for job in "${running[@]}"; do wait "$job" || failed+=(compute-sanitizer); done
fi

[ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}" >&2; exit 1; }
echo "All passed in ${SECONDS} s."
