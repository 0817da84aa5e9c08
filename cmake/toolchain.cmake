# How everything is compiled and linked.

# An older GCC does not destroy an aggregate's members if a later one's initialiser throws (its bug
# 66139), so a call that fails would leak.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "Keel needs GCC 12 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Install g++-12, and delete ${PROJECT_BINARY_DIR}.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# It goes before an option of GCC's that clang-cl lacks, or reads as MSVC does.
set(keel_gnu "")
if(MSVC)
  set(keel_gnu /clang:)
endif()

# GCC 12 reports -Wrestrict falsely inside std::string (GCC bug 105329).
add_compile_options($<IF:$<BOOL:${MSVC}>,/W3,-Wall> -Wextra -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(KEEL_WERROR)
  add_compile_options(-Werror)
endif()
if(KEEL_SANITIZERS)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  if(KEEL_SANITIZERS STREQUAL thread) # A whole build for a few tests.
    set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")
  endif()
  add_compile_options(-fsanitize=${KEEL_SANITIZERS} -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${KEEL_SANITIZERS})
  # Relocating the sanitizers' tables would take most of each short run of a program.
  add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-no-pie>)
endif()

find_program(KEEL_CCACHE ccache)
if(KEEL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${KEEL_CCACHE})
endif()
find_program(KEEL_MOLD mold)
if(KEEL_MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(stack LINKER:--stack,)
  if(MSVC)
    set(stack LINKER:/STACK:)
    add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
    # __builtin_cpu_supports is in Clang's own runtime, which MSVC's linker is not told of.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} /clang:--rtlib=compiler-rt /clang:-print-libgcc-file-name
                    OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE)
    link_libraries(${builtins})
  endif()
  # A program's threads get this much stack too, so Keel need not switch to its own.
  add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${stack}8388608>)
  # A unity build has more sections than a plain object file can count.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wa,-mbig-obj>)
  add_compile_options(-Wno-attributes) # Symbols have no visibility there.
endif()

# Makes a shared library show only what a linker's version script lists, or on Windows `names`, whose
# ordinals count from 1.
function(keel_export_only target version_script names)
  if(NOT WIN32)
    target_link_options(${target} PRIVATE LINKER:--version-script=${version_script})
    return()
  endif()
  get_target_property(name ${target} OUTPUT_NAME)
  set(definition "LIBRARY ${name}.dll\nEXPORTS\n")
  set(ordinal 0)
  foreach(entry IN LISTS names)
    math(EXPR ordinal "${ordinal} + 1")
    string(APPEND definition "  ${entry} @${ordinal}\n")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.def CONTENT "${definition}" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.def)
endfunction()
