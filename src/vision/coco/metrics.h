// COCO's twelve figures for boxes, as pycocotools defines them.
#pragma once

#include "vision/coco/dataset.h"

namespace keel::vision::coco {

struct Figure {
  const char* name;
  const char* meaning;
  double value = -1;  // Where there is nothing to find.
};

std::vector<Figure> evaluate(const Dataset& dataset, const std::vector<Box>& results);

}  // namespace keel::vision::coco
