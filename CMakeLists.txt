cmake_minimum_required(VERSION 3.25)
project(Keel VERSION 0.1.0 LANGUAGES C CXX)

option(KEEL_TESTS "Build the tests" ON)
option(KEEL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KEEL_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(src)
if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
