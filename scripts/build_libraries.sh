#!/usr/bin/env bash
# Gathers the libraries for another platform into .deps/PLATFORM, with the toolchain in
# cmake/PLATFORM.cmake. Their sources are the system's own. scripts/setup.sh calls this.
#
# Usage: scripts/build_libraries.sh PLATFORM
set -euo pipefail
cd "$(dirname "$0")/.."

readonly platform=$1 script=$PWD/scripts/build_libraries.sh
readonly toolchain=$PWD/cmake/$platform.cmake prefix=$PWD/.deps/$platform
rm -rf "$prefix"
mkdir -p "$prefix"/{include,lib,notices}
# These are headers alone. The compiler must not see those of this system's C library beside them.
ln -s /usr/include/{CLI,fmt,hwy,nlohmann,protozero,xxhash.h} "$prefix/include"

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
      echo "Building $1 $version for $platform"
      dpkg-source --extract "${1}_${version#*:}.dsc" "$1" &>/dev/null
      cp "$1/debian/copyright" "$prefix/notices/$1.txt"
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
      -DCMAKE_C_FLAGS_RELEASE=-O2 -DCMAKE_CXX_FLAGS_RELEASE=-O0 \
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON "$@" &&
      cmake --build "$folder" --target install
  } &>log || {
    cat log >&2
    return 1
  }
}

if [[ $platform == windows ]]; then
  cp /usr/share/doc/libz-mingw-w64-dev/copyright "$prefix/notices/zlib.txt"
  build /usr/src/googletest -DBUILD_GMOCK=OFF
else
  fetch zlib
  install -D /dev/null zlib/win32/zlib1.rc # Debian leaves it out, and CMake wants it though it is unused.
  build zlib
fi
fetch libjpeg-turbo
build libjpeg-turbo -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
fetch libpng1.6
build libpng1.6 -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_HARDWARE_OPTIMIZATIONS=ON
cp "$script" "$prefix/receipt"
