add_custom_target(fuzzers)
foreach(reader onnx darknet npy engine jpeg)
  add_executable(fuzz_${reader} ${reader}_fuzzer.cpp)
  target_include_directories(fuzz_${reader} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${reader} PRIVATE keel_base keel_platform keel_graph keel_import keel_internal
                                               keel::protozero keel::xxhash)
  if(KEEL_FUZZ)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  else()
    # They cannot be linked, but the linter needs their flags.
    set_target_properties(fuzz_${reader} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  add_dependencies(fuzzers fuzz_${reader})
endforeach()
