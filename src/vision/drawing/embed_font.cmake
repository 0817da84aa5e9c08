# Compiles the system's copy of DejaVu Sans into the pipelines, so that they draw alike on a machine
# with no fonts.
find_file(KEEL_FONT DejaVuSans.ttf PATHS /usr/share/fonts
          PATH_SUFFIXES truetype/dejavu dejavu-sans-fonts dejavu TTF)
keel_require(KEEL_FONT "the font DejaVu Sans")
set(font_source ${CMAKE_CURRENT_BINARY_DIR}/built_in_font.cpp)
if(${KEEL_FONT} IS_NEWER_THAN ${font_source})
  file(READ ${KEEL_FONT} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  file(WRITE ${font_source} "#include <span>

namespace keel::vision {

std::span<const unsigned char> built_in_font() {
  static const unsigned char bytes[] = {${bytes}};
  return bytes;
}

}  // namespace keel::vision
")
endif()
target_sources(keel_vision_objects PRIVATE ${font_source})
set_source_files_properties(${font_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
