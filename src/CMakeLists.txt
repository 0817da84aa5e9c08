add_library(keel_internal INTERFACE)
target_include_directories(keel_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}
                                                   ${PROJECT_SOURCE_DIR}/include)
find_package(Threads REQUIRED)
target_link_libraries(keel_internal INTERFACE keel::fmt Threads::Threads ${CMAKE_DL_LIBS})

# Compiles every source under FOLDER into the object library keel_<name>.
set(keel_objects "")
set(other_system windows)
if(WIN32)
  set(other_system posix)
endif()
macro(keel_part name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /platform/${other_system}/)
  add_library(keel_${name} OBJECT ${sources})
  target_link_libraries(keel_${name} PRIVATE keel_internal ${ARGN})
  list(APPEND keel_objects $<TARGET_OBJECTS:keel_${name}>)
endmacro()

keel_part(base base)
keel_part(platform platform keel::xxhash)
keel_part(graph graph)
keel_part(import import keel::protozero keel::xxhash)
keel_part(passes passes)
keel_part(plan plan)
keel_part(reference backend/reference)
keel_part(cpu backend/cpu keel::highway)
keel_part(cuda backend/cuda keel::cuda_headers keel::protozero keel::xxhash)
keel_part(runtime runtime keel::json keel::protozero keel::xxhash)

# It compiles fmt itself, so it must be the first to include that.
set_source_files_properties(base/format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(platform/posix/thread_exit.cpp PROPERTIES COMPILE_OPTIONS -fno-exceptions)
keel_unity_build(keel_base keel_platform keel_graph keel_import keel_passes keel_plan keel_cpu
                 keel_cuda keel_runtime)

include(backend/cpu/flags.cmake OPTIONAL)
include(backend/cuda/embed_kernels.cmake)
foreach(library cublas cudnn)
  if(TARGET keel::${library})
    string(TOUPPER KEEL_HAS_${library} macro)
    target_link_libraries(keel_cuda PRIVATE keel::${library})
    set_property(SOURCE backend/cuda/vendor/library_provider.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${macro})
  else()
    set_source_files_properties(backend/cuda/vendor/${library}.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endforeach()
if(TARGET keel::nvjpeg)
  target_link_libraries(keel_cuda PRIVATE keel::nvjpeg)
  set_property(SOURCE backend/cuda/vendor/nvjpeg.cpp PROPERTY COMPILE_DEFINITIONS KEEL_HAS_NVJPEG)
endif()
list(JOIN KEEL_CUDA_LIBRARY_DIRS ":" cuda_library_path)
target_compile_definitions(keel_cuda PRIVATE KEEL_CUDA_LIBRARY_DIRS="${cuda_library_path}")
target_compile_definitions(keel_cuda PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
target_compile_definitions(keel_runtime PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
file(RELATIVE_PATH programs ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(runtime/isolation/isolated_engine.cpp PROPERTIES
  COMPILE_DEFINITIONS KEEL_PROGRAMS_FROM_LIBRARY="${programs}")
# Cold code over libraries that are slow to optimise.
set_source_files_properties(runtime/reports.cpp backend/cuda/vendor/cudnn.cpp PROPERTIES
  COMPILE_OPTIONS ${keel_gnu}-O0)
# Every weight passes through their loops, which GCC's -O2 does not vectorise.
set_source_files_properties(graph/tensor.cpp passes/float_weights.cpp passes/precision.cpp PROPERTIES
  COMPILE_OPTIONS ${keel_gnu}-ftree-vectorize)
# Under the sanitizers this halves the time to compile the parts that no tensor passes through.
if(KEEL_SANITIZERS MATCHES address)
  foreach(part import passes plan cuda runtime)
    target_compile_options(keel_${part} PRIVATE -Og)
  endforeach()
  # At that level GCC cannot inline what xxHash would force it to.
  target_compile_definitions(keel::xxhash INTERFACE XXH_NO_INLINE_HINTS=1)
endif()

# For libkeel_vision, to which libkeel shows only its C API.
add_library(keel_os STATIC $<TARGET_OBJECTS:keel_base> $<TARGET_OBJECTS:keel_platform>)
set_target_properties(keel_os PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(keel_os PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_library(keel_static STATIC ${keel_objects})
add_library(keel_shared SHARED ${keel_objects})
foreach(library keel_static keel_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME keel LINKER_LANGUAGE CXX)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(keel_shared PROPERTIES SOVERSION 0)
set(c_header ${PROJECT_SOURCE_DIR}/include/keel/keel.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${c_header})
file(READ ${c_header} declarations)
string(REGEX MATCHALL "\nKEEL_API [^(]+" c_functions "${declarations}")
list(TRANSFORM c_functions REPLACE ".*[ *\n]" "")
keel_export_only(keel_shared ${CMAKE_CURRENT_SOURCE_DIR}/runtime/exports.map "${c_functions}")
if(WIN32) # The name that MSVC looks for.
  set_target_properties(keel_shared PROPERTIES IMPORT_PREFIX "" IMPORT_SUFFIX .lib
                                               ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set_target_properties(keel_static PROPERTIES OUTPUT_NAME keel_static)
endif()
target_compile_features(keel_shared INTERFACE cxx_std_20)

add_executable(keel_worker worker/main.cpp)
set_target_properties(keel_worker PROPERTIES OUTPUT_NAME keel-worker)
target_link_libraries(keel_worker PRIVATE keel_static keel_internal)
add_dependencies(keel_shared keel_worker)

add_subdirectory(vision)
add_subdirectory(cli)
