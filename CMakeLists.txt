cmake_minimum_required(VERSION 3.25)
project(Keel VERSION 0.1.0 LANGUAGES C CXX)

option(KEEL_TESTS "Build the tests" ON)
set(KEEL_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=")
option(KEEL_FUZZ "Build the fuzzers, which need clang" OFF)
option(KEEL_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(src)
add_subdirectory(tests/fuzz)
if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
