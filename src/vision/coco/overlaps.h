// How alike results and annotations are, from 0 to 1.
#pragma once

#include "vision/coco/metrics.h"

namespace keel::vision::coco {

using Objects = std::vector<const Object*>;

// For each result, that with each truth: their IoU, or their keypoints' similarity.
std::vector<std::vector<double>> overlaps_of(const Objects& results, const Objects& truths,
                                             Measure measure);
bool has_labelled_keypoint(const Object& truth);

}  // namespace keel::vision::coco
