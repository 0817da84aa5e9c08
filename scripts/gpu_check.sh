#!/usr/bin/env bash
# Runs the case list, and every other test of a backend, on a real GPU in each precision. One
# of them breaks the GPU context on purpose, in a process of its own.
# With KEEL_CUDA_CARD=sm_75, say, they try that card's kernels on this one.
#
# Usage: scripts/gpu_check.sh [path/to/keel_tests]
set -euo pipefail

readonly tests=${1:-$(dirname "$0")/../build/bin/keel_tests}
export KEEL_DEVICE=cuda GTEST_FILTER='*/cuda_*' GTEST_BRIEF=1

# Most of a test's time goes to compiling its kernels, so each gets a process of its own.
count=$("$tests" --gtest_list_tests | grep -c '^  ')
seq 0 $((count - 1)) |
  xargs -P "$(nproc)" -I NUMBER env GTEST_TOTAL_SHARDS="$count" GTEST_SHARD_INDEX=NUMBER "$tests" |
  sed -E '/^(Running main|Note:|\[=+\]|\[  PASSED)/d'
echo "All $count tests passed on the GPU."
