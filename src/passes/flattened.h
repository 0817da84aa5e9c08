// Axes that are the flattened pixels of an image. Work along one is done line by line, so that a
// tile need not hold the whole image.
#pragma once

#include "graph/builder.h"

namespace keel::core {

// The sizes of the axes that were flattened into this one. Empty if it is not known to be such.
Shape flattened_sizes(Value x, size_t axis);
// `x` with that axis made those again.
Value unflatten(Value x, size_t axis, const Shape& sizes);
// Whether the axis is a large image's pixels, and the others but the first are short.
bool has_few_channels_of_image(Value x, size_t axis);

// Channel attention's two products, in forms that can be tiled. Null for any other.
Value product_by_lines(Value a, Value b);

}  // namespace keel::core
