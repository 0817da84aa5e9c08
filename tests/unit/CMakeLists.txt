find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_tests ${sources})
target_include_directories(keel_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(keel_tests PRIVATE -O0)
target_link_libraries(keel_tests PRIVATE keel_static keel_internal keel::cuda_headers GTest::gtest_main)
add_test(NAME unit COMMAND keel_tests --gtest_brief=1)
