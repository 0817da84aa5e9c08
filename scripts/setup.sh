#!/usr/bin/env bash
# Installs what is missing on Debian 12 or Ubuntu 24.04: system packages with apt, and the rest
# with pip into .deps/venv. Every group includes `build`.
#
# Usage: scripts/setup.sh [build] [demo] [test] [lint] [fuzz]
set -euo pipefail
cd "$(dirname "$0")/.."

readonly venv=.deps/venv
readonly receipts=$venv/receipts # A copy of each requirements file as it was installed.

# cmake/dependencies.cmake looks in the same places.
has_system_cuda() {
  local include=${CUDA_HOME:-/usr/local/cuda}/include
  grep -qsE '^#define CUDA_VERSION 13[0-9]{3}' "$include/cuda.h" &&
    [[ -f $include/nvrtc.h && -f $include/cublasLt.h ]] &&
    grep -qs '^#define CUDNN_MAJOR 9' {"$include",/usr/include,/usr/include/*-linux-gnu}/cudnn_version.h
}

packages=(g++ cmake ninja-build ccache mold python3-venv ca-certificates libprotozero-dev
  libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libgtest-dev libjpeg-dev
  libpng-dev zlib1g-dev)
lists=(build)
has_system_cuda || lists+=(cuda)
for group in "$@"; do
  case $group in
    build) ;;
    demo) lists+=(demo photo) ;;
    test) lists+=(test) packages+=(ffmpeg) ;;
    lint) lists+=(lint) packages+=(clang-format-19 clang-tidy-19) ;;
    fuzz) packages+=(clang-19 libclang-rt-19-dev) ;;
    *)
      echo "setup: no group is named '$group'; the groups are build, demo, test, lint and fuzz" >&2
      exit 2
      ;;
  esac
done

if ! command -v dpkg-query >/dev/null; then
  echo "setup: this needs apt. Elsewhere, install the equivalents of ${packages[*]}," \
    "install requirements/*.txt into $venv, and run cmake." >&2
  exit 1
fi

missing_packages=()
installed=$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n')
for package in "${packages[@]}"; do
  grep -qxF "$package installed" <<<"$installed" || missing_packages+=("$package")
done
missing_lists=()
for list in "${lists[@]}"; do
  cmp -s "requirements/$list.txt" "$receipts/$list.txt" || missing_lists+=("$list")
done
((${#missing_packages[@]} + ${#missing_lists[@]})) || exit 0

echo "Keel's set-up will install:"
((${#missing_packages[@]} == 0)) || echo "  with apt: ${missing_packages[*]}"
for list in "${missing_lists[@]}"; do
  echo "  with pip, into $venv: $(grep -v '^#' "requirements/$list.txt" | paste -sd ' ')"
done

if ((${#missing_packages[@]})); then
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "setup: there is no sudo. As root, run: apt-get install ${missing_packages[*]}" >&2
      exit 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update
  "${apt[@]}" install --yes --no-install-recommends "${missing_packages[@]}"
fi

if [[ ! -d $receipts ]]; then
  /usr/bin/python3 -m venv "$venv"
  mkdir "$receipts"
fi
for list in "${missing_lists[@]}"; do
  pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  # These wheels are wanted for their files and are never imported.
  [[ $list =~ ^(build|cuda|photo)$ ]] && pip+=(--no-deps --no-compile)
  "${pip[@]}" --requirement "requirements/$list.txt"
  cp "requirements/$list.txt" "$receipts/"
done
