# Finds what scripts/setup.sh installs. Every target here is headers alone or a static library, so
# that `keel` starts on a machine with only the C and C++ runtimes.

set(keel_venv ${PROJECT_SOURCE_DIR}/.deps/venv)
file(GLOB keel_wheels ${keel_venv}/lib/python3*/site-packages)
if(SKBUILD) # pip's own environment for the build is among these.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path[1:], sep=';', end='')"
                  OUTPUT_VARIABLE keel_wheels)
endif()
set(keel_toolkit /usr/local/cuda)
if(DEFINED ENV{CUDA_HOME})
  set(keel_toolkit $ENV{CUDA_HOME})
endif()
# The wheels come first: they are only installed when the system's toolkit will not do.
list(TRANSFORM keel_wheels APPEND /nvidia/cu13 OUTPUT_VARIABLE keel_cuda_roots)
list(TRANSFORM keel_wheels APPEND /nvidia/cudnn OUTPUT_VARIABLE keel_cudnn_roots)
list(TRANSFORM keel_wheels APPEND /nvidia/cuda_nvrtc OUTPUT_VARIABLE keel_nvrtc_roots)
list(APPEND keel_cuda_roots ${keel_cudnn_roots} ${keel_toolkit} ${keel_nvrtc_roots})

function(keel_require variable what)
  if(NOT ${variable})
    message(FATAL_ERROR "Cannot find ${what}. Run `make setup` to install it, or set ${variable}.")
  endif()
endfunction()

# Defines keel::<name>, with the folder of each of HEADERS on its system include path. An OPTIONAL
# one is not defined if a header is missing.
function(keel_header_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OPTIONAL" "" "HEADERS;ROOTS")
  list(TRANSFORM arg_ROOTS APPEND /include)
  set(folders "")
  foreach(header IN LISTS arg_HEADERS)
    string(MAKE_C_IDENTIFIER KEEL_${header}_DIR variable)
    string(TOUPPER ${variable} variable)
    find_path(${variable} ${header} HINTS ${arg_ROOTS})
    if(arg_OPTIONAL AND NOT ${variable})
      return()
    endif()
    keel_require(${variable} ${header})
    list(APPEND folders ${${variable}})
  endforeach()
  add_library(keel::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(keel::${name} SYSTEM INTERFACE ${folders})
endfunction()

keel_header_library(cli11 HEADERS CLI/CLI.hpp)
keel_header_library(fmt HEADERS fmt/format.h)
keel_header_library(highway HEADERS hwy/highway.h)
keel_header_library(json HEADERS nlohmann/json.hpp)
keel_header_library(protozero HEADERS protozero/pbf_reader.hpp)
# It has a folder to itself, and so a cross build may use the system's.
find_path(KEEL_STB_TRUETYPE_H_DIR stb_truetype.h PATHS /usr/include PATH_SUFFIXES stb)
keel_header_library(stb HEADERS stb_truetype.h)
keel_header_library(xxhash HEADERS xxhash.h)
keel_header_library(cuda_headers HEADERS cuda.h nvrtc.h ROOTS ${keel_cuda_roots} ${keel_wheels})
option(KEEL_VENDOR_LIBRARIES "Support cuBLASLt, cuDNN and nvJPEG, if their headers are found" ON)
# Their headers need the rest of the toolkit that cuda.h is from. Only cuDNN 9 has cudnn_graph.h.
if(KEEL_VENDOR_LIBRARIES AND EXISTS ${KEEL_CUDA_H_DIR}/crt/host_config.h)
  keel_header_library(cublas OPTIONAL HEADERS cublasLt.h ROOTS ${keel_cuda_roots})
  keel_header_library(nvjpeg OPTIONAL HEADERS nvjpeg.h ROOTS ${keel_cuda_roots})
  keel_header_library(cudnn OPTIONAL HEADERS cudnn.h cudnn_graph.h cudnn_frontend.h
                      ROOTS ${keel_cuda_roots} ${keel_wheels})
endif()

keel_header_library(codec_headers HEADERS jpeglib.h png.h)
# Debian's static builds of these cannot go into a shared library, which takes its shared ones. Those
# of scripts/build_libraries.sh can.
foreach(kind static shared)
  set(suffix ${CMAKE_STATIC_LIBRARY_SUFFIX})
  if(kind STREQUAL shared AND NOT WIN32 AND NOT KEEL_PLATFORM)
    set(suffix ${CMAKE_SHARED_LIBRARY_SUFFIX})
  endif()
  add_library(keel::${kind}_codecs INTERFACE IMPORTED GLOBAL)
  foreach(library jpeg png16 z)
    string(TOUPPER KEEL_${kind}_${library} variable)
    # The last two forms are MSVC's, as in jpeg.lib and zlib.lib.
    find_library(${variable} NAMES lib${library}${suffix} ${library}${suffix} ${library}lib${suffix})
    keel_require(${variable} "the ${kind} lib${library}")
    target_link_libraries(keel::${kind}_codecs INTERFACE ${${variable}})
  endforeach()
endforeach()

# The last places to load CUDA's libraries from at run time. Building needs none of them.
set(KEEL_CUDA_LIBRARY_DIRS "")
foreach(library libnvrtc.so.13 libnvrtc.so.12 libcublasLt.so.13 libcudart.so.13 libcudnn.so.9
                libnvjpeg.so.13)
  unset(keel_library)
  find_library(keel_library ${library} HINTS ${keel_cuda_roots} PATH_SUFFIXES lib64 lib NO_CACHE)
  if(keel_library)
    cmake_path(GET keel_library PARENT_PATH keel_library_dir)
    list(APPEND KEEL_CUDA_LIBRARY_DIRS ${keel_library_dir})
  endif()
endforeach()
list(REMOVE_DUPLICATES KEEL_CUDA_LIBRARY_DIRS)
if(SKBUILD OR CMAKE_CROSSCOMPILING) # It will run somewhere else.
  set(KEEL_CUDA_LIBRARY_DIRS /usr/local/cuda/lib64)
endif()
if(WIN32)
  set(KEEL_CUDA_LIBRARY_DIRS "")
endif()

if((KEEL_TESTS OR KEEL_PYTHON_PACKAGE) AND NOT SKBUILD)
  find_program(KEEL_PYTHON python PATHS ${keel_venv}/bin NO_DEFAULT_PATH)
  keel_require(KEEL_PYTHON "the Python environment for the tests")
endif()
