#!/usr/bin/env bash
# Installs what is missing on Debian 12, or Ubuntu 22.04 or 24.04: system packages with apt, and the
# rest into .deps. Every group includes `build`.
#
# Usage: scripts/setup.sh [build] [demo] [test] [lint] [fuzz] [aarch64] [windows] [wine] [dist]
#                         [manylinux-MACHINE] [python-PLATFORM-VERSION]
#
# The last three are for scripts/dist.py, and need micromamba.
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
  libpng-dev zlib1g-dev libstb-dev fonts-dejavu-core python3-dev)
! grep -qsx UBUNTU_CODENAME=jammy /etc/os-release || packages+=(g++-12)
lists=(build)
has_system_cuda || lists+=(cuda)
for_pip=
platforms=()            # Those that scripts/build_libraries.sh serves.
declare -A environments # From conda-forge: micromamba's arguments, by folder in .deps.
has_micromamba() { command -v micromamba >/dev/null; }
declare -rA conda_platforms=([windows]=win-64 [manylinux-x86_64]=linux-64 [manylinux-aarch64]=linux-aarch64)
add_python() {
  # Only the one for Windows is ever run. The others are wanted for their headers.
  environments[python-$1-$2]="python=$2 --platform ${conda_platforms[$1]}"
  [[ $1 == windows ]] || environments[python-$1-$2]+=" --no-deps"
}
for group in "$@"; do
  case $group in
    build) ;;
    --system-only | --check) for_pip=$group ;;
    aarch64) packages+=(g++-aarch64-linux-gnu qemu-user lib{jpeg,png,gtest}-dev:arm64 libstdc++6:arm64) ;;
    windows) packages+=(g++-mingw-w64-x86-64-posix libz-mingw-w64-dev nasm dpkg-dev) platforms+=(windows) ;;
    wine)
      lists+=(wine) packages+=(wine wine64 procps)
      ! has_micromamba || add_python windows 3.12
      ;;
    dist)
      lists+=(dist)
      has_micromamba || {
        echo "setup: \`make dist\` needs micromamba, to fetch conda-forge's compilers for glibc 2.28 and" \
          "each platform's Python. \`make\`, \`make PRESET=windows\` and \`pip install .\` do not." >&2
        exit 1
      }
      ;;
    manylinux-x86_64 | manylinux-aarch64)
      packages+=(nasm dpkg-dev) platforms+=("$group")
      target=${conda_platforms[$group]}
      environments[gcc-$group]="gxx_impl_$target=14 sysroot_$target=2.28"
      ;;
    python-*-*)
      target=${group#python-}
      add_python "${target%-*}" "${group##*-}"
      ;;
    demo) lists+=(demo photo) ;;
    test) lists+=(test) packages+=(ffmpeg pkg-config) ;;
    lint)
      tidy=clang-tidy-19 # Ubuntu lacks the quicker one.
      ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release || tidy=clang-tidy-22
      lists+=(lint) packages+=(clang-19 clang-format-19 "$tidy")
      ;;
    fuzz) packages+=(clang-19 libclang-rt-19-dev) ;;
    *)
      echo "setup: no group is named '$group'; the groups are build, demo, test, lint, fuzz, aarch64," \
        "windows, wine and dist" >&2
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
if [[ " $* " == *" test "* && $native == amd64 ]] && has_micromamba; then
  for release in 1.15.1 1.24.2; do environments[onnxruntime-$release]="onnxruntime-cpp=$release=*cpu"; done
fi
missing_environments=()
for name in "${!environments[@]}"; do
  [[ -f .deps/$name/receipt ]] || missing_environments+=("$name")
done
missing_platforms=()
for platform in "${platforms[@]}"; do
  cmp -s scripts/build_libraries.sh ".deps/$platform/receipt" || missing_platforms+=("$platform")
done
((${#missing_packages[@]} + ${#missing_lists[@]} + ${#missing_environments[@]} + ${#missing_platforms[@]})) ||
  exit 0

if [[ $for_pip == --check ]]; then
  echo "Building Keel needs more packages. Run: sudo apt-get install ${missing_packages[*]}"
  exit 1
fi
echo "Keel's set-up will install:"
((${#missing_packages[@]} == 0)) || echo "  with apt: ${missing_packages[*]}"
((${#missing_environments[@]} == 0)) || echo "  with micromamba, into .deps: ${missing_environments[*]}"
((${#missing_platforms[@]} == 0)) ||
  echo "  from the system's source packages, into .deps: the libraries for ${missing_platforms[*]}"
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

for name in "${missing_environments[@]}"; do
  read -ra arguments <<<"${environments[$name]}"
  micromamba create --yes --quiet --prefix "$PWD/.deps/$name" --channel conda-forge "${arguments[@]}"
  # This compiler would write its own folder into each binary's search path.
  [[ $name != gcc-* ]] || sed -i 's/%{!static:-rpath [^}]*}//' ".deps/$name"/lib/gcc/*/*/specs
  touch ".deps/$name/receipt"
done
for platform in "${missing_platforms[@]}"; do scripts/build_libraries.sh "$platform"; done

[[ -z $for_pip ]] || exit 0
if [[ ! -d $receipts ]]; then
  /usr/bin/python3 -m venv "$venv"
  mkdir "$receipts"
fi
for list in "${missing_lists[@]}"; do
  pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  # These wheels are wanted for their files and need no others.
  [[ $list =~ ^(build|cuda|photo)$ ]] && pip+=(--no-deps --no-compile)
  [[ $list == wine ]] && pip+=(--no-compile --upgrade --target "$windows_wheels"
    --platform win_amd64 --python-version 3.12 --only-binary :all:)
  "${pip[@]}" --requirement "requirements/$list.txt"
  cp "requirements/$list.txt" "$receipts/"
done
