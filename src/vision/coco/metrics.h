// COCO's figures for boxes, masks and keypoints, as pycocotools defines them.
#pragma once

#include "vision/coco/dataset.h"

namespace keel::vision::coco {

enum class Measure : uint8_t { Boxes, Masks, Keypoints };

struct Figure {
  const char* name;
  const char* meaning;
  double value = -1;  // Where there is nothing to find.
};

// Ten for keypoints, and otherwise twelve. Throws `invalid_input` if a result's mask
// is not of the size of the annotations'.
std::vector<Figure> evaluate(const Dataset& dataset, const std::vector<Object>& results,
                             Measure measure);

}  // namespace keel::vision::coco
