file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_tests ${sources})
target_link_libraries(keel_tests PRIVATE keel_static keel_internal keel_test_support
                                         keel::cuda_headers GTest::gtest)
add_test(NAME unit COMMAND keel_tests --gtest_brief=1)
