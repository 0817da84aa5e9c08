#!/usr/bin/env bash
# Runs every static check, quickest first. `make lint` installs the tools and configures build/.
#
# Usage: scripts/lint.sh [windows]    With `windows`, runs clang-tidy on what only that build has.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly tools=.deps/venv/bin jobs=${JOBS:-$(nproc)}
sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

set -x
if [[ ${1:-} == windows ]]; then
  sources '*/windows/*.cpp' | xargs -0 $tools/python scripts/tidy.py --jobs "$jobs" --build build-windows
  exit
fi
$tools/python scripts/check_layers.py
sources '*.h' '*.hpp' '*.c' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror
$tools/ruff check
$tools/ruff format --check
$tools/mypy
for check in check_includes tidy; do
  sources '*.cpp' ':!*/windows/*' | xargs -0 $tools/python scripts/$check.py --jobs "$jobs"
done
