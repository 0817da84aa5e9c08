file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_cli ${sources})
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel)
target_include_directories(keel_cli PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(keel_cli PRIVATE FMT_HEADER_ONLY)
target_link_libraries(keel_cli PRIVATE keel_vision_objects keel_static keel::cli11 keel::static_codecs
                                       keel::fmt keel::json)
add_dependencies(keel_cli keel_worker)

# Argument parsing and reports are cold, and their libraries are slow to optimise.
set_source_files_properties(doctor.cpp flags.cpp main.cpp pipeline_flags.cpp plan_report.cpp
                            report.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(answers.cpp side_by_side.cpp PROPERTIES COMPILE_OPTIONS -Og)
