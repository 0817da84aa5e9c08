// From the CMYK of a JPEG to RGB.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace keel::vision {

class Inks {
 public:
  // With no ICC profile that it can follow, inks are taken for the opposites of light, as Pillow
  // and OpenCV take them.
  explicit Inks(const std::string& icc);

  // Whether it follows the profile, and so gives sRGB.
  bool follows_profile() const { return !grid_.empty(); }
  // Adobe's programs store inks inverted, and all others follow them.
  void to_rgb(std::span<const uint8_t> inverted_inks, uint8_t* rgb) const;

 private:
  using Colour = std::array<float, 3>;

  Colour lab_of(const uint8_t* inverted_inks) const;

  // The profile's table: a curve for each ink, a grid, and a curve for each of L*, a* and b*. All
  // their values are from 0 to 1.
  std::vector<float> ink_curves_;
  std::vector<float> grid_;
  std::vector<float> lab_curves_;
  size_t grid_side_ = 0;
  float lab_scale_ = 1;
  float black_ = 0;
};

}  // namespace keel::vision
