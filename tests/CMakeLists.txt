find_package(GTest REQUIRED)

add_library(keel_test_support STATIC support/models.cpp support/onnx_writer.cpp)
if(NOT WIN32)
  target_sources(keel_test_support PRIVATE support/children.cpp)
endif()
target_include_directories(keel_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(keel_test_support PUBLIC -O0)
target_link_libraries(keel_test_support PRIVATE keel::protozero)
keel_unity_build(keel_test_support)

add_subdirectory(unit)
add_subdirectory(api)
if(WIN32)
  add_subdirectory(windows)
  return()
endif()
if(CMAKE_CROSSCOMPILING)
  file(GLOB cases ${PROJECT_SOURCE_DIR}/../shared/zoo/*/model.onnx)
  list(TRANSFORM cases REPLACE /model.onnx$ "")
  if(cases)
    add_test(NAME zoo COMMAND keel_cli check ${cases} --of-largest 1e-3)
  endif()
  return()
endif()
add_subdirectory(drop_in)

# Only so that they are compiled and linted with the rest; tests/package builds them as users do.
add_library(keel_examples OBJECT ../examples/c/run_once.c ../examples/cpp/camera.cpp)
target_link_libraries(keel_examples PRIVATE keel_vision)

# A program that is built without the sanitizers cannot load their libraries.
set(suites "")
if(NOT KEEL_SANITIZERS)
  list(APPEND suites drop_in package)
endif()
if(KEEL_PYTHON_PACKAGE)
  list(APPEND suites python)
  add_library(keel_fake_libcuda SHARED python/fake_libcuda.cpp unit/fake_driver.cpp)
  target_link_libraries(keel_fake_libcuda PRIVATE keel_internal keel_test_support keel::cuda_headers)
  set_target_properties(keel_fake_libcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)
endif()
function(keel_pytest name suite)
  add_test(NAME ${name}
    COMMAND ${KEEL_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${suite} ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} PROPERTY ENVIRONMENT KEEL_BIN=$<TARGET_FILE:keel_cli>
               KEEL_SANITIZERS=${KEEL_SANITIZERS} PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endfunction()

foreach(suite IN LISTS suites)
  keel_pytest(${suite} ${suite})
endforeach()
# The tests with the highest COST go first, and this suite in parts, so that every core has work to the end.
foreach(shard 1 2 3)
  keel_pytest(cli_${shard} cli --shard=${shard}/3)
  set_tests_properties(cli_${shard} PROPERTIES COST 1000)
endforeach()
