// Maps [height, width] as pictures.
#pragma once

#include <optional>

#include "vision/drawing/palette.h"
#include "vision/image/image.h"

namespace keel::vision {

struct Range {
  float least = 0;
  float most = 1;
};

// Of a float32 map's finite values.
Range range_of(const Tensor& map);
float mean_of(const Tensor& map);
// Each class that an int32 map has, with its share of the pixels as its score. The largest first.
std::vector<Class> classes_in(const Tensor& map, const std::vector<std::string>& labels);

// These two give RGB pixels for a float32 map, from dark to light over the range.
Tensor in_grey(const Tensor& map, Range range, keel_dtype dtype);
Tensor in_colours(const Tensor& map, Range range);
// The image where the matte is 1. Elsewhere it is the background, or with none transparent. This
// may change the image.
Tensor cut_out(const Tensor& image, const Tensor& matte, const std::optional<Rgb>& background);

}  // namespace keel::vision
