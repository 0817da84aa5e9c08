# Compiles the text of every file in kernels/ into keel_cuda, for NVRTC to include at run time.
# Included, this file adds the build rule. The rule runs it again as a script, to write OUTPUT.
set(kernels_folder ${CMAKE_CURRENT_LIST_DIR}/kernels)

if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB kernel_files CONFIGURE_DEPENDS ${kernels_folder}/*)
  set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
  add_custom_command(OUTPUT ${embedded_kernels}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded_kernels} -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${kernel_files} ${CMAKE_CURRENT_LIST_FILE}
    VERBATIM)
  target_sources(keel_cuda PRIVATE ${embedded_kernels})
  return()
endif()

# As arrays, because some compilers limit the length of a string literal.
file(GLOB names RELATIVE ${kernels_folder}
  ${kernels_folder}/*.cu ${kernels_folder}/*.cuh ${kernels_folder}/*.h)
foreach(name IN LISTS names)
  file(READ ${kernels_folder}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
  string(MAKE_C_IDENTIFIER ${name} array)
  string(APPEND arrays "static const char ${array}[] = {${characters} 0};\n")
  string(APPEND entries "    {\"backend/cuda/kernels/${name}\", ${array}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backend/cuda/driver/embedded_files.h\"

namespace keel::core::cuda {

${arrays}
std::span<const EmbeddedFile> embedded_files() {
  static const EmbeddedFile files[] = {
${entries}  };
  return files;
}

}  // namespace keel::core::cuda
")
