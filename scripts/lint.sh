#!/usr/bin/env bash
# Runs every static check, quickest first. `make lint` installs the tools and configures build/.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly tools=.deps/venv/bin
sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

set -x
$tools/python scripts/check_layers.py
sources '*.h' '*.hpp' '*.c' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror
$tools/ruff check
$tools/ruff format --check
$tools/mypy
for check in check_includes tidy; do
  sources '*.cpp' | xargs -0 $tools/python scripts/$check.py --jobs "${JOBS:-$(nproc)}"
done
