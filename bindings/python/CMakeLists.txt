if(NOT SKBUILD)
  set(Python_EXECUTABLE ${KEEL_PYTHON})
endif()
if(KEEL_TARGET_PYTHON)
  # scripts/setup.sh fetches it if there is micromamba.
  set(keel_target_python ${PROJECT_SOURCE_DIR}/.deps/python-${KEEL_PLATFORM}-${KEEL_TARGET_PYTHON})
  if(NOT EXISTS ${keel_target_python})
    return()
  endif()
  include(${PROJECT_SOURCE_DIR}/cmake/target_python.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# It holds all of Keel and shows none of it, so it cannot clash with another copy in the process.
nanobind_add_module(keel_python STABLE_ABI NB_SUPPRESS_WARNINGS
                    arrays.cpp exchange.cpp module.cpp pipelines.cpp unlocked.cpp videos.cpp)
target_link_libraries(keel_python PRIVATE keel_inference keel_vision_objects keel_static keel::shared_codecs)
if(NOT WIN32)
  target_link_options(keel_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
keel_unity_build(keel_python)
add_dependencies(keel_python keel_cli)

set(package ${PROJECT_BINARY_DIR}/python/keel)
set_target_properties(keel_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

if(NOT SKBUILD AND NOT KEEL_TARGET_PYTHON) # The package is used in the build tree, by PYTHONPATH.
  file(GLOB files CONFIGURE_DEPENDS keel/*.py keel/*.pyi keel/py.typed keel/onnxruntime)
  file(MAKE_DIRECTORY ${package})
  foreach(file IN LISTS files ITEMS ${PROJECT_BINARY_DIR}/bin)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
  return()
endif()

if(WIN32) # Keel looks for NVIDIA's and PyTorch's wheels beside the folder that it is in.
  set(programs keel)
else()
  set(programs keel/bin)
  # Where pip puts NVIDIA's libraries, from the package and from its `bin`.
  set(search "")
  foreach(up .. ../..)
    foreach(folder cu13 cudnn cuda_nvrtc cublas cuda_runtime)
      list(APPEND search $ORIGIN/${up}/nvidia/${folder}/lib)
    endforeach()
  endforeach()
  set_target_properties(keel_python keel_cli keel_worker PROPERTIES INSTALL_RPATH "${search}")
endif()
install(DIRECTORY keel DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
install(TARGETS keel_python DESTINATION keel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS keel_cli keel_worker DESTINATION ${programs} COMPONENT python EXCLUDE_FROM_ALL)
