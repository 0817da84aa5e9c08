# With KEEL_UNITY, and always under the sanitizers, each folder of a target is compiled as one
# translation unit, which reads the headers and instantiates their templates once. Names in a folder's
# anonymous namespaces must therefore differ.
if(KEEL_SANITIZERS)
  set(KEEL_UNITY ON)
endif()

function(keel_unity_build)
  if(NOT KEEL_UNITY)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    # GCC takes a source file that is included for a header.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    get_target_property(sources ${target} SOURCES)
    # Highway includes each of its files again for each instruction set.
    list(FILTER sources EXCLUDE REGEX "/simd/")
    foreach(source IN LISTS sources)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP _${group})
    endforeach()
  endforeach()
endfunction()

# For code that no tensor passes through. A file with options of its own is left out of a unity
# build, so there it keeps its target's.
function(keel_compile_cold)
  if(NOT KEEL_UNITY)
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS ${keel_gnu}-Og)
  endif()
endfunction()
