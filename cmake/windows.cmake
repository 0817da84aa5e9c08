# Cross-compiles for 64-bit Windows with Debian's or Ubuntu's MinGW, and runs the tests under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(KEEL_PLATFORM windows)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH keel_root)
set(CMAKE_CROSSCOMPILING_EMULATOR ${keel_root}/scripts/wine.sh)
# The first is what scripts/build_libraries.sh makes.
set(CMAKE_PREFIX_PATH ${keel_root}/.deps/windows /usr/x86_64-w64-mingw32)

# Windows aligns the stack to 16 bytes, and GCC may spill wider vectors there as if it were more.
set(CMAKE_CXX_FLAGS_INIT -Wa,-muse-unaligned-vector-move)
# So that nothing needs MinGW's own DLLs.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static)
endforeach()
