file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(WIN32) # These are about signals, permissions and control groups. tests/windows has the like.
  list(FILTER sources EXCLUDE REGEX "(broken_context|file_cache|limits)_test")
endif()
add_executable(keel_tests ${sources})
target_link_libraries(keel_tests PRIVATE keel_static keel_internal keel_test_support
                                         keel::cuda_headers keel::highway keel::codec_headers
                                         keel::static_codecs GTest::gtest)
keel_unity_build(keel_tests)
add_test(NAME unit COMMAND keel_tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES COST 2000
                     ENVIRONMENT KEEL_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache)
if(WIN32)
  set_property(TEST unit APPEND PROPERTY ENVIRONMENT
               CUDA_PATH=Z:${PROJECT_SOURCE_DIR}/.deps/windows-wheels/nvidia/cuda_nvrtc)
endif()

if(NOT KEEL_SANITIZERS AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME older_nvrtc COMMAND keel_tests --gtest_brief=1 --gtest_filter=*Kernels.*Compile*)
  set_tests_properties(older_nvrtc PROPERTIES COST 2000 ENVIRONMENT
    "KEEL_CUDA_LIBRARY_PATH=${keel_wheels}/nvidia/cuda_nvrtc/lib;KEEL_NVRTC_TARGETS=11:89 12:90")
  add_test(NAME spills COMMAND keel_tests --gtest_brief=1 --gtest_filter=*NoneSpills*)
  set_tests_properties(spills PROPERTIES ENVIRONMENT
    "KEEL_CUDA_LIBRARY_PATH=${keel_wheels}/nvidia/cuda_nvrtc/lib;KEEL_SPILLS=largest;CUDA_CACHE_DISABLE=1")
endif()
