# Argument parsing and reports are cold, and their libraries are slow to optimise.
set(cold check.cpp doctor.cpp flags.cpp gpu_decoding.cpp main.cpp pipeline_flags.cpp plan_page.cpp
         plan_report.cpp report.cpp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources ${cold})
add_library(keel_cli_objects OBJECT ${sources})
keel_compile_cold(answers.cpp side_by_side.cpp)
if(KEEL_SANITIZERS)
  target_compile_options(keel_cli_objects PRIVATE -O0)
endif()

# Of an inline function, the linker keeps the first copy that it meets. The cold files' copies are not
# optimised, so all other code goes before them, as a library's would not.
add_executable(keel_cli $<TARGET_OBJECTS:keel_vision_objects> $<TARGET_OBJECTS:keel_cli_objects>
                        ${keel_objects} ${cold})
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel)
target_compile_options(keel_cli PRIVATE ${keel_gnu}-O0)
target_link_libraries(keel_cli PRIVATE keel::cli11 keel::static_codecs Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(keel_cli keel_worker)

foreach(target keel_cli keel_cli_objects)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
  target_link_libraries(${target} PRIVATE keel::fmt keel::json)
  keel_unity_build(${target})
endforeach()
