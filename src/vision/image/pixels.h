// Images as their files have them: of 8 or 16 bits, in RGB or RGBA.
#pragma once

#include <limits>

#include "vision/image/image.h"

namespace keel::vision {

// Throws `invalid_input` unless it is such an image.
Size size_of_pixels(const Tensor& image);

inline bool is_deep(const Tensor& image) { return image.dtype() == KEEL_UINT16; }
inline int64_t channels_of(const Tensor& image) { return image.shape().back(); }
inline int64_t pixel_bytes(const Tensor& image) {
  return channels_of(image) * (is_deep(image) ? 2 : 1);
}

// Calls `use` with a span of the samples, of their own type.
template <typename Use>
auto with_samples(const Tensor& image, const Use& use) {
  return is_deep(image) ? use(image.data<uint16_t>()) : use(image.data<uint8_t>());
}

// The same tensor if it is so already. Alpha is dropped, or added as opaque.
Tensor converted(const Tensor& image, keel_dtype dtype, int64_t channels);
// Each with the depth and the alpha of either.
std::pair<Tensor, Tensor> made_alike(const Tensor& first, const Tensor& second);
// Whether any pixel is less than opaque.
bool has_transparency(const Tensor& image);
bool is_grey(const Tensor& image);

}  // namespace keel::vision
