// From the coarse masks that models give to masks of the image's size.
#pragma once

#include <span>

#include "vision/model/geometry.h"
#include "vision/pipelines/suppression.h"

namespace keel::vision {

// Where an object is. The box is in the image's pixels.
struct MaskPlace {
  Corners box;
  Framing framing;
  Size image;
};

// YOLACT's form, which the YOLOs have: inside the box, where a weighted sum of `prototypes` is
// positive. They are [coefficients, height, width], and span the network's input.
Mask mask_of_prototypes(const Tensor& prototypes, std::span<const float> coefficients,
                        const MaskPlace& place);
// Mask R-CNN's: where a probability is over a half. `bitmaps` are [objects, height, width] in
// 255ths. They span the network's input if they are as large as that, and otherwise the box.
Mask mask_of_bitmap(const Tensor& bitmaps, size_t object, const MaskPlace& place);

}  // namespace keel::vision
