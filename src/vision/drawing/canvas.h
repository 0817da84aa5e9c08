// Smooth shapes and labels on an image of 8 or 16 bits, with or without alpha.
#pragma once

#include "vision/drawing/font.h"
#include "vision/drawing/palette.h"

namespace keel::vision {

// Positions are in pixels, whose edges are at whole numbers. What lies outside is left out.
class Canvas {
 public:
  using Point = std::array<float, 2>;

  explicit Canvas(const Tensor& image);

  // Lays the colour over a pixel, with an opacity from 0 to 1.
  void blend(int64_t x, int64_t y, const Rgb& colour, float opacity) const;
  // With round ends. One of no length is a disc.
  void line(Point from, Point to, float width, const Rgb& colour) const;
  // Text on a coloured ground, which stands on `foot` and begins there if it can. It is moved into
  // the image, and then down until it is clear of the earlier ones.
  void label(Point foot, const std::string& text, const Rgb& colour, const Font& font);

  Size size() const { return size_; }
  // The usual width of a line, with which a drawing reads alike at any size.
  float stroke() const { return stroke_; }

 private:
  struct Area {
    int64_t x;
    int64_t y;
    Size size;
  };

  Size size_;
  float stroke_;
  void* samples_;
  bool is_deep_;
  int64_t channels_;
  std::vector<Area> labels_;
};

}  // namespace keel::vision
