// Pictures of results. Images may have 16 bits, and alpha.
#pragma once

#include "vision/image/image.h"

namespace keel::vision {

// These two draw on the image.
void draw_detections(const Tensor& image, const std::vector<Detection>& detections);
void draw_classes(const Tensor& image, const std::vector<Class>& classes);
// The images, which have one type and number of channels, side by side, with a line for each match.
Tensor picture_of_matches(const Tensor& first, const Tensor& second,
                          const std::vector<Match>& matches);

}  // namespace keel::vision
