#!/usr/bin/env bash
# Builds a wheel that needs only glibc 2.28, into build-wheel/. It takes a compiler, that C library
# and the image codecs from conda-forge, with micromamba.
#
# Usage: scripts/build_wheel.sh [PYTHON_VERSION]    The default, 3.12, also serves all later ones.
set -euo pipefail
cd "$(dirname "$0")/.."

command -v micromamba >/dev/null || {
  echo "build_wheel: this needs micromamba. \`pip install .\` builds for this machine without it." >&2
  exit 1
}
readonly python=${1:-3.12} machine=$(uname -m) work=$PWD/build-wheel
readonly tools=$work/tools-$python platform=linux-${machine/x86_64/64}
[[ -d $tools ]] || micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
  "gxx_$platform=13" "sysroot_$platform=2.28" libjpeg-turbo libpng zlib "python=$python" pip
# This compiler would write its own folder into each binary's search path.
sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/lib/gcc/*/*/specs

# Debian's header libraries, apart from its C library's headers.
mkdir -p "$work/include"
ln -sf /usr/include/{CLI,fmt,hwy,nlohmann,protozero,xxhash.h} "$work/include"
defines=(CMAKE_{EXE,MODULE}_LINKER_FLAGS="-static-libstdc++ -static-libgcc" KEEL_MOLD=OFF
  KEEL_{CLI_CLI_HPP,FMT_FORMAT_H,HWY_HIGHWAY_H,NLOHMANN_JSON_HPP}_DIR="$work/include"
  KEEL_{PROTOZERO_PBF_READER_HPP,XXHASH_H}_DIR="$work/include"
  KEEL_{JPEGLIB,PNG}_H_DIR="$tools/include")
for library in jpeg.so png16.a z.a; do
  name=${library%.*}
  defines+=(KEEL_{STATIC,SHARED}_"${name^^}=$tools/lib/lib$library")
done

export CC=$tools/bin/$machine-conda-linux-gnu-gcc CXX=$tools/bin/$machine-conda-linux-gnu-g++
rm -rf "$work/raw"
"$tools/bin/python" -m pip wheel --no-deps --wheel-dir "$work/raw" . \
  --config-settings="build-dir=$work/build-$python" "${defines[@]/#/--config-settings=cmake.define.}"

# This adds libjpeg, and fails if anything needs a newer glibc.
"$tools/bin/python" -m pip install --quiet auditwheel==6.8.2 patchelf
AUDITWHEEL_LD_LIBRARY_PATH=$tools/lib PATH=$tools/bin:$PATH auditwheel repair --plat "manylinux_2_28_$machine" --only-plat \
  --wheel-dir "$work" "$work"/raw/*.whl
