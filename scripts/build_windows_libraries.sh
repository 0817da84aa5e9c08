#!/usr/bin/env bash
# Builds libjpeg, libpng and GoogleTest for Windows into .deps/windows, as the system has no MinGW
# packages of them. Their sources are the system's own. scripts/setup.sh calls this.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly toolchain=$PWD/cmake/windows.cmake prefix=$PWD/.deps/windows
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"

# Asks the system's own archives for sources, without changing its settings.
mkdir -p parts lists/partial cache
touch sources.list
[[ ! -f /etc/apt/sources.list ]] || sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >sources.list
for list in /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
  [[ ! -f $list ]] || sed 's/^Types:.*/Types: deb-src/' "$list" >"parts/${list##*/}"
done
apt=(-qq "-oDir::Etc::SourceList=$work/sources.list" "-oDir::Etc::SourceParts=$work/parts"
  "-oDir::State::Lists=$work/lists" "-oDir::Cache=$work/cache")
apt-get "${apt[@]}" update

# Unpacks the newest version that the archive still has into a folder of the package's name.
fetch() {
  for version in $(apt-cache "${apt[@]}" showsrc "$1" | sed -n 's/^Version: //p' | sort -rV); do
    if apt-get "${apt[@]}" source --download-only "$1=$version" &>/dev/null; then
      echo "Building $1 $version for Windows"
      dpkg-source --extract "${1}_${version#*:}.dsc" "$1" &>/dev/null
      return
    fi
  done
  echo "setup: cannot download the source package $1" >&2
  return 1
}

build() {
  local -r source=$1 folder=build-${1##*/}
  shift
  {
    cmake -S "$source" -B "$folder" -G Ninja --toolchain "$toolchain" -DCMAKE_BUILD_TYPE=Release \
      "-DCMAKE_INSTALL_PREFIX=$prefix" "-DCMAKE_INSTALL_LIBDIR=$prefix/lib" \
      -DCMAKE_C_FLAGS_RELEASE=-O2 -DCMAKE_CXX_FLAGS_RELEASE=-O0 "$@" &&
      cmake --build "$folder" --target install
  } &>log || {
    cat log >&2
    return 1
  }
}

fetch libjpeg-turbo
build libjpeg-turbo -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
fetch libpng1.6
build libpng1.6 -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_HARDWARE_OPTIMIZATIONS=ON
build /usr/src/googletest -DBUILD_GMOCK=OFF
touch "$prefix/complete"
