// Lines of text as pixels.
#pragma once

#include <memory>
#include <span>

#include "vision/image/image.h"

namespace keel::vision {

// DejaVu Sans, which the build takes from the system.
std::span<const unsigned char> built_in_font();

// How much of each pixel a shape covers, from 0 to 255, row by row.
struct Stencil {
  Size size;
  std::vector<uint8_t> coverage;
};

// Any number of threads may use one at once.
class Font {
 public:
  // A TrueType or OpenType file, or none. The built-in font gives the letters that it lacks.
  explicit Font(const std::string& path = "");

  // Whether there is a glyph for each letter of the UTF-8 text.
  bool has(std::string_view text) const;
  // `em` is in pixels. All lines of one `em` are equally high.
  Stencil line(std::string_view text, float em) const;

 private:
  struct Face;

  // The first that has the letter, or null.
  const Face* face_for(char32_t letter) const;

  std::vector<std::shared_ptr<const Face>> faces_;
};

}  // namespace keel::vision
