// A frame's 8-bit planes as a model sees them, with each sample of chroma repeated over its pixels.
#pragma once

#include "vision/image/image.h"

namespace keel::vision {

// Throws `invalid_input` unless the planes fit their format.
Size size_of_planes(const Tensor& planes, const YuvFormat& format);
Size chroma_size_of(const YuvFormat& format);
// Red's and blue's shares of luma.
std::pair<float, float> luma_shares(YuvFormat::Matrix matrix);

// What each of Y, Cb and Cr adds to red, green and blue, and then what is added to those.
using ColourMatrix = std::array<std::array<float, 3>, 4>;
ColourMatrix rgb_matrix_of(const YuvFormat& format);

Tensor rgb_of(const Tensor& planes, const YuvFormat& format);
// The planes of `changed`, which was made from their `rgb_of`. Any pixel that is as it was keeps
// its samples.
Tensor planes_of(const Tensor& changed, const Tensor& planes, const YuvFormat& format);

}  // namespace keel::vision
