// The two fields of an interlaced frame show different moments, so each is a picture of its own.
#pragma once

#include "vision/image/pixels.h"

namespace keel::vision {

// The frame's rows from `first_row` on, which is 0 or 1, with those between them interpolated.
Tensor field_of(const Tensor& frame, int64_t first_row);
// Those rows of `first`, and the others of `second`.
Tensor woven(const Tensor& first, const Tensor& second, int64_t first_row);

}  // namespace keel::vision
