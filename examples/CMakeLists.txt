# A project of its own, over an installed Keel:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.20)
project(KeelExamples LANGUAGES C CXX)

find_package(Keel 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(run_once c/run_once.c)
target_link_libraries(run_once PRIVATE Keel::keel)

add_executable(camera cpp/camera.cpp)
target_link_libraries(camera PRIVATE Keel::vision Threads::Threads)
