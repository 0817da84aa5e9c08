add_library(keel_internal INTERFACE)
target_include_directories(keel_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}
                                                   ${PROJECT_SOURCE_DIR}/include)
find_package(Threads REQUIRED)
target_link_libraries(keel_internal INTERFACE keel::fmt Threads::Threads ${CMAKE_DL_LIBS})

# Compiles every source under FOLDER into the object library keel_<name>.
set(keel_objects "")
macro(keel_part name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(keel_${name} OBJECT ${sources})
  target_link_libraries(keel_${name} PRIVATE keel_internal ${ARGN})
  list(APPEND keel_objects $<TARGET_OBJECTS:keel_${name}>)
endmacro()

keel_part(base base)
keel_part(graph graph)
keel_part(passes passes)
keel_part(plan plan)
keel_part(reference backend/reference)
