file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(keel_vision_objects OBJECT ${sources})
target_link_libraries(keel_vision_objects PRIVATE keel_internal keel::codec_headers keel::json
                                                  keel::protozero keel::stb)
# The work is in the graphs, and these only write them.
file(GLOB cold model/*.cpp pipelines/*.cpp video/*.cpp coco/dataset.cpp image/foreign.cpp image/heif.cpp image/profile.cpp
     files.cpp mark.cpp text.cpp)
list(FILTER cold EXCLUDE REGEX
     "canvas|field|intake|resampling|classifier|detector|suppression|upscaler|interpolator|cuts|yuv")
list(FILTER cold EXCLUDE REGEX "assignment|batch_runner|image_maps|instance_masks|tracker")
keel_compile_cold(${cold})
# Every pixel of a mask passes through its loops, which GCC's -O2 does not vectorise.
set_source_files_properties(pipelines/instance_masks.cpp PROPERTIES COMPILE_OPTIONS ${keel_gnu}-O3)
keel_unity_build(keel_vision_objects)
include(drawing/embed_font.cmake)

# Its interface is C++, which one Windows compiler cannot offer to another.
if(WIN32)
  return()
endif()
add_library(keel_vision SHARED $<TARGET_OBJECTS:keel_vision_objects>)
set_target_properties(keel_vision PROPERTIES SOVERSION 0 LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN)
target_link_libraries(keel_vision PUBLIC keel_shared PRIVATE keel_os keel::shared_codecs)
target_link_options(keel_vision PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
