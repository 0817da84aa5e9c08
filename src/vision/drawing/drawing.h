// Pictures of results. Images may have 16 bits, and alpha.
#pragma once

#include "vision/drawing/font.h"
#include "vision/drawing/palette.h"

namespace keel::vision {

struct Style {
  Font font;
  Palette palette;  // It has all the classes that are drawn.
};

// These draw on the image.
void draw_instances(const Tensor& image, const std::vector<Instance>& instances,
                    const Style& style);
void draw_classes(const Tensor& image, const std::vector<Class>& classes, const Style& style);
// Tints the pixels of each of the classes, whose scores are their shares of the map, and lists
// them.
void draw_class_map(const Tensor& image, const Tensor& map, const std::vector<Class>& classes,
                    const Style& style);
void draw_matte(const Tensor& image, const Tensor& matte);

// The images, which have one type and number of channels, side by side, with a line for each match.
Tensor picture_of_matches(const Tensor& first, const Tensor& second,
                          const std::vector<Match>& matches);

}  // namespace keel::vision
