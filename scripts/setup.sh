#!/usr/bin/env bash
# Installs what is missing on Debian 12 or Ubuntu 24.04: system packages with apt, and the rest
# with pip into .deps/venv. Every group includes `build`.
#
# Usage: scripts/setup.sh [build] [demo] [test] [lint] [fuzz] [aarch64] [windows] [wine]
#
# For a build by pip, --system-only and --check leave the environment alone and print what it should
# have. The first installs the system's packages, and the second only says which are missing.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly venv=.deps/venv windows_wheels=.deps/windows-wheels
readonly receipts=$venv/receipts # A copy of each requirements file as it was installed.

# cmake/dependencies.cmake looks in the same places.
has_system_cuda() {
  local include=${CUDA_HOME:-/usr/local/cuda}/include
  grep -qsE '^#define CUDA_VERSION 13[0-9]{3}' "$include/cuda.h" &&
    [[ -f $include/nvrtc.h ]]
}

packages=(g++ cmake ninja-build ccache mold python3-venv ca-certificates libprotozero-dev
  libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libgtest-dev libjpeg-dev
  libpng-dev zlib1g-dev python3-dev)
lists=(build)
has_system_cuda || lists+=(cuda)
for_pip=
for group in "$@"; do
  case $group in
    build) ;;
    --system-only | --check) for_pip=$group ;;
    aarch64) packages+=(g++-aarch64-linux-gnu qemu-user lib{jpeg,png,gtest}-dev:arm64 libstdc++6:arm64) ;;
    windows) packages+=(g++-mingw-w64-x86-64-posix libz-mingw-w64-dev nasm dpkg-dev) ;;
    wine) lists+=(wine) packages+=(wine wine64 procps) ;;
    demo) lists+=(demo photo) ;;
    test) lists+=(test) packages+=(ffmpeg pkg-config) ;;
    lint) lists+=(lint) packages+=(clang-19 clang-format-19 clang-tidy-19) ;;
    fuzz) packages+=(clang-19 libclang-rt-19-dev) ;;
    *)
      echo "setup: no group is named '$group'; the groups are build, demo, test, lint, fuzz, aarch64," \
        "windows and wine" >&2
      exit 2
      ;;
  esac
done

if [[ $for_pip ]]; then
  for list in "${lists[@]}"; do grep -v '^#' "requirements/$list.txt"; done
  lists=()
  exec >&2
  command -v dpkg-query >/dev/null || exit 0 # CMake will say what it cannot find.
fi

if ! command -v dpkg-query >/dev/null; then
  echo "setup: this needs apt. Elsewhere, install the equivalents of ${packages[*]}," \
    "install requirements/*.txt into $venv, and run cmake." >&2
  exit 1
fi

missing_packages=()
installed=$(dpkg-query --show --showformat='${Package}:${Architecture} ${db:Status-Status}\n')
native=$(dpkg --print-architecture)
for package in "${packages[@]}"; do
  grep -qxF "--regexp=$package"{,:all,":$native"}" installed" <<<"$installed" ||
    missing_packages+=("$package")
done
missing_lists=()
for list in "${lists[@]}"; do
  cmp -s "requirements/$list.txt" "$receipts/$list.txt" || missing_lists+=("$list")
done
# The drop-in's tests need the real library and its headers, which only conda-forge has.
missing_releases=()
if [[ " $* " == *" test "* && $native == amd64 ]] && command -v micromamba >/dev/null; then
  for release in 1.15.1 1.24.2; do
    [[ -d .deps/onnxruntime-$release/include/onnxruntime ]] || missing_releases+=("$release")
  done
fi
lacks_windows_libraries=0
[[ " $* " != *" windows "* || -f .deps/windows/complete ]] || lacks_windows_libraries=1
((${#missing_packages[@]} + ${#missing_lists[@]} + ${#missing_releases[@]} + lacks_windows_libraries)) ||
  exit 0

if [[ $for_pip == --check ]]; then
  echo "Building Keel needs more packages. Run: sudo apt-get install ${missing_packages[*]}"
  exit 1
fi
echo "Keel's set-up will install:"
((${#missing_packages[@]} == 0)) || echo "  with apt: ${missing_packages[*]}"
((${#missing_releases[@]} == 0)) ||
  echo "  with micromamba, into .deps: onnxruntime-cpp ${missing_releases[*]}"
((!lacks_windows_libraries)) ||
  echo "  from the system's source packages, into .deps/windows: libjpeg, libpng and GoogleTest"
for list in "${missing_lists[@]}"; do
  [[ $list == wine ]] && into=$windows_wheels || into=$venv
  echo "  with pip, into $into: $(grep -v '^#' "requirements/$list.txt" | paste -sd ' ')"
done

if ((${#missing_packages[@]})); then
  root=()
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "setup: there is no sudo. As root, run: apt-get install ${missing_packages[*]}" >&2
      exit 1
    fi
    root=(sudo)
  fi
  apt=("${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [[ ${missing_packages[*]} != *:arm64* ]] || "${root[@]}" dpkg --add-architecture arm64
  "${apt[@]}" update
  "${apt[@]}" install --yes --no-install-recommends "${missing_packages[@]}"
fi

((!lacks_windows_libraries)) || scripts/build_windows_libraries.sh

for release in "${missing_releases[@]}"; do
  micromamba create --yes --quiet --prefix "$PWD/.deps/onnxruntime-$release" --channel conda-forge \
    "onnxruntime-cpp=$release=*cpu"
done

[[ -z $for_pip ]] || exit 0
if [[ ! -d $receipts ]]; then
  /usr/bin/python3 -m venv "$venv"
  mkdir "$receipts"
fi
for list in "${missing_lists[@]}"; do
  pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  # These wheels are wanted for their files and need no others.
  [[ $list =~ ^(build|cuda|photo)$ ]] && pip+=(--no-deps --no-compile)
  [[ $list == wine ]] && pip+=(--no-deps --no-compile --upgrade --target "$windows_wheels"
    --platform win_amd64 --python-version 3.12 --only-binary :all:)
  "${pip[@]}" --requirement "requirements/$list.txt"
  cp "requirements/$list.txt" "$receipts/"
done
