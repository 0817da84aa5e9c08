# Compiles for any Linux with glibc 2.28, with conda-forge's GCC. The toolchain file that includes
# this names the processor.
set(CMAKE_SYSTEM_NAME Linux)
set(KEEL_PLATFORM manylinux-${CMAKE_SYSTEM_PROCESSOR})
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH keel_root)
set(keel_tools ${keel_root}/.deps/gcc-${KEEL_PLATFORM}/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${keel_tools}-gcc)
set(CMAKE_CXX_COMPILER ${keel_tools}-g++)
set(CMAKE_PREFIX_PATH ${keel_root}/.deps/${KEEL_PLATFORM}) # From scripts/build_libraries.sh.

# This GCC reports these falsely inside fmt 9.
set(CMAKE_CXX_FLAGS_INIT "-Wno-array-bounds -Wno-stringop-overflow")

# libgcc stays shared, as an exception must pass from library to program through one unwinder.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static-libstdc++)
endforeach()
