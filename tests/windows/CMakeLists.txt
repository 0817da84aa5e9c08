# What is particular to Windows, and a quick part of the other suites, under Wine.
add_executable(keel_windows_tests platform_test.cpp)
target_link_libraries(keel_windows_tests PRIVATE keel_static keel_internal keel_test_support GTest::gtest)
add_dependencies(keel_windows_tests keel_worker)
add_test(NAME windows_platform COMMAND keel_windows_tests --gtest_brief=1)

add_library(keel_fake_nvcuda SHARED ../python/fake_libcuda.cpp ../unit/fake_driver.cpp)
target_link_libraries(keel_fake_nvcuda PRIVATE keel_internal keel_test_support keel::cuda_headers)
set_target_properties(keel_fake_nvcuda PROPERTIES OUTPUT_NAME nvcuda
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)

# The drop-in's client, with the headers that scripts/setup.sh fetches if there is micromamba. It
# has the stack that Microsoft's linker would give it.
set(headers ${PROJECT_SOURCE_DIR}/.deps/onnxruntime-1.24.2/include/onnxruntime/core/session)
if(EXISTS ${headers})
  add_executable(onnxruntime-client ../drop_in/client.cpp)
  target_include_directories(onnxruntime-client SYSTEM PRIVATE ${headers})
  target_compile_options(onnxruntime-client PRIVATE -O0)
  target_compile_definitions(onnxruntime-client PRIVATE _stdcall=__stdcall "_Frees_ptr_opt_=")
  target_link_libraries(onnxruntime-client PRIVATE keel_onnxruntime shell32)
  target_link_options(onnxruntime-client PRIVATE LINKER:--stack,1048576)
endif()

# Every file that these tests write is in a folder whose name is not ASCII.
function(keel_wine_test name)
  add_test(NAME windows_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${KEEL_PYTHON} -B -m pytest -q -p no:cacheprovider ${ARGN}
            --basetemp "${CMAKE_CURRENT_BINARY_DIR}/${name} données 画像")
  set_tests_properties(windows_${name} PROPERTIES ENVIRONMENT KEEL_BIN=$<TARGET_FILE:keel_cli>)
endfunction()
keel_wine_test(command tests/windows/test_command.py tests/cli/test_conformance.py
               tests/cli/test_faults.py tests/cli/test_zoo.py tests/cli/test_classify.py)
keel_wine_test(libraries tests/windows/test_binaries.py tests/windows/test_onnxruntime_dll.py)
keel_wine_test(python tests/windows/test_python.py)
keel_wine_test(gpu tests/windows/test_gpu_libraries.py)
# Other tests would take its fake driver for a GPU.
set_tests_properties(windows_gpu PROPERTIES RUN_SERIAL ON)
