file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_cli ${sources})
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel)
target_include_directories(keel_cli PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(keel_cli PRIVATE FMT_HEADER_ONLY)
target_link_libraries(keel_cli PRIVATE keel_vision_objects keel_static keel::cli11 keel::static_codecs
                                       keel::fmt keel::json)
add_dependencies(keel_cli keel_worker)

# Argument parsing and reports are cold, and their libraries are slow to optimise.
keel_compile_cold(-O0 doctor.cpp flags.cpp main.cpp pipeline_flags.cpp plan_report.cpp report.cpp)
keel_compile_cold(-Og answers.cpp side_by_side.cpp)
keel_unity_build(keel_cli)
if(KEEL_UNITY)
  target_compile_options(keel_cli PRIVATE ${keel_gnu}-O0)
endif()
