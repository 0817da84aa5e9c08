# Where the system's GCC is too old, as on Ubuntu 22.04, takes the g++-12 that is installed beside it.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  execute_process(COMMAND g++ -dumpversion OUTPUT_VARIABLE version ERROR_QUIET)
  find_program(KEEL_GXX_12 g++-12)
  if(KEEL_GXX_12 AND version VERSION_LESS 12)
    set(CMAKE_CXX_COMPILER ${KEEL_GXX_12})
  endif()
endif()
