// What a picture's file says of its colours.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace keel::vision {

struct ColourProfile {
  // An ICC profile for RGB pixels that says the same as this one. It is empty if nothing is said,
  // and null if no such profile can be made.
  std::optional<std::string> as_rgb_icc() const;
  bool is_for_grey() const;

  bool operator==(const ColourProfile&) const = default;

  std::string icc;
  // PNG's other ways to say it, by the chunk's name: gAMA, cHRM, sRGB, cICP, mDCV and cLLI.
  std::map<std::string, std::string> chunks;
  bool is_plain_grey = false;  // The pixels are grey, though no profile says so.
};

ColourProfile srgb();
ColourProfile adobe_rgb();
// Its content, or nothing if the profile lacks it.
std::string icc_tag(const std::string& icc, std::string_view name);

}  // namespace keel::vision
