find_package(GTest REQUIRED)

add_library(keel_test_support STATIC support/children.cpp support/models.cpp support/onnx_writer.cpp)
target_include_directories(keel_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(keel_test_support PUBLIC -O0)
target_link_libraries(keel_test_support PRIVATE keel::protozero)

add_subdirectory(unit)
add_subdirectory(api)
add_subdirectory(cli)
