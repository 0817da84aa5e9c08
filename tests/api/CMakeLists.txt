# These use Keel as any other program would, through include/keel.

add_executable(keel_api_tests cancellation_test.cpp rows_test.cpp saving_test.cpp stack_test.cpp
                              transfer_test.cpp)
if(NOT WIN32) # It sends signals. tests/windows has the like.
  target_sources(keel_api_tests PRIVATE isolation_test.cpp)
endif()
target_link_libraries(keel_api_tests PRIVATE keel_shared keel_test_support GTest::gtest_main)
keel_unity_build(keel_api_tests)
add_test(NAME api COMMAND keel_api_tests --gtest_brief=1)

# The rest read or replace glibc's allocator.
if(WIN32)
  return()
endif()

add_executable(keel_soak soak.cpp)
target_link_libraries(keel_soak PRIVATE keel_shared keel_test_support)
add_test(NAME soak COMMAND keel_soak 4000 device=cpu threads=3)
add_test(NAME isolated_soak COMMAND keel_soak 2000 device=cpu threads=3 isolate=true)
set_tests_properties(api soak isolated_soak PROPERTIES LABELS threads)

# A program of its own, as it replaces the allocator.
add_executable(keel_allocation_tests allocation_test.cpp failing_allocator.cpp)
target_link_libraries(keel_allocation_tests PRIVATE keel_static keel_test_support GTest::gtest_main)
target_link_options(keel_allocation_tests PRIVATE
  LINKER:--wrap=calloc,--wrap=free,--wrap=mmap,--wrap=munmap)
add_dependencies(keel_allocation_tests keel_worker)
add_test(NAME allocation COMMAND keel_allocation_tests --gtest_brief=1)
set_tests_properties(allocation PROPERTIES COST 500)
