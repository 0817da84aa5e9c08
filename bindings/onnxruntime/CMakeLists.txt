# The Python package runs its InferenceSession through these too.
add_library(keel_inference OBJECT description.cpp inference.cpp initializers.cpp model_location.cpp
                                  pooled_engine.cpp providers.cpp retained_model.cpp)
target_include_directories(keel_inference PUBLIC ${PROJECT_SOURCE_DIR}/bindings
                                                 ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel_inference PRIVATE keel::json keel::protozero)
if(SKBUILD)
  return()
endif()

add_library(keel_ort_entries OBJECT current_gpu.cpp devices.cpp environment.cpp memory.cpp
                                    models.cpp options.cpp other_tables.cpp runs.cpp table.cpp
                                    values.cpp work_queue.cpp)
target_link_libraries(keel_ort_entries PUBLIC keel_inference PRIVATE keel::json)
keel_compile_cold(current_gpu.cpp devices.cpp environment.cpp memory.cpp models.cpp options.cpp
                  other_tables.cpp)
keel_unity_build(keel_inference keel_ort_entries)

# Every release that a client may have been linked with. Before 1.19 the soname had all of it.
set(newest_minor 32)
set(newest 1.${newest_minor}.0)
set(symbols OrtGetApiBase)
foreach(provider CPU CUDA Tensorrt)
  list(APPEND symbols OrtSessionOptionsAppendExecutionProvider_${provider})
endforeach()
list(JOIN symbols "; " exported)
set(script "VERS_${newest} { global: ${exported}; local: *; };\n")
set(aliases "")
set(old_names "")
foreach(minor RANGE 6 ${newest_minor})
  if(WIN32) # Its symbols have no versions.
    break()
  endif()
  foreach(patch RANGE 4)
    set(release 1.${minor}.${patch})
    set(at @@)
    if(NOT release STREQUAL newest)
      set(at @)
      string(APPEND script "VERS_${release} { global: ${exported}; };\n")
    endif()
    foreach(symbol IN LISTS symbols)
      string(APPEND aliases "__asm__(\".symver keel_${symbol}, ${symbol}${at}VERS_${release}\");\n")
    endforeach()
    if(minor LESS 19)
      list(APPEND old_names libonnxruntime.so.${release})
    endif()
  endforeach()
endforeach()
file(GENERATE OUTPUT symbol_versions.inc CONTENT "${aliases}")
file(GENERATE OUTPUT exports.map CONTENT "${script}")

# It holds all of Keel, so that one file replaces one file.
set(folder ${PROJECT_BINARY_DIR}/lib/onnxruntime)
add_library(keel_onnxruntime SHARED exports.cpp)
set_target_properties(keel_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY ${folder}
                                                  RUNTIME_OUTPUT_DIRECTORY ${folder})
target_include_directories(keel_onnxruntime PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(keel_onnxruntime PRIVATE KEEL_NEWEST_RELEASE="${newest}")
target_link_libraries(keel_onnxruntime PRIVATE keel_ort_entries keel_inference keel_static)
# Windows programs may import by ordinal, and Microsoft numbers the names in this same order.
list(TRANSFORM symbols REPLACE ".+" "\\0=keel_\\0" OUTPUT_VARIABLE renamed)
keel_export_only(keel_onnxruntime ${CMAKE_CURRENT_BINARY_DIR}/exports.map "${renamed}")
if(NOT WIN32) # There it is the rule.
  target_link_options(keel_onnxruntime PRIVATE LINKER:--no-undefined)
endif()
add_dependencies(keel_onnxruntime keel_worker)

file(MAKE_DIRECTORY ${folder})
foreach(name IN LISTS old_names)
  file(CREATE_LINK libonnxruntime.so.1 ${folder}/${name} SYMBOLIC)
endforeach()
# In a folder of its own, so that no program gets it unasked.
install(DIRECTORY ${folder} TYPE LIB USE_SOURCE_PERMISSIONS)
install(TARGETS keel_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR}/onnxruntime) # For --strip.
