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
# The compile commands are GCC's, with warning flags that Clang does not know.
sources '*.cpp' | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" \
  clang-tidy-19 -p build --quiet --extra-arg=-w --extra-arg=-fno-caret-diagnostics
