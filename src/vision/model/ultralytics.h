// The metadata of a model that Ultralytics has exported. Each entry is a Python value's text.
#pragma once

#include "vision/model/geometry.h"
#include "vision/model/network.h"

namespace keel::vision {

struct Ultralytics {
  // Null for any other model.
  static std::optional<Ultralytics> of(const Network& network);

  // Tells `choices` how its predictor resizes, as far as the result does not.
  std::optional<Geometry> read_geometry(Choices& choices) const;

  std::string task;
  std::string head;  // The class of its last layer. Older versions do not say.
  std::optional<Size> size;
  int64_t dynamic_stride = 0;  // Its sides are any multiples of this, if it was exported so.
  std::vector<int64_t> version;
  int64_t classes = 0;
  int64_t keypoints = 0;         // For each box.
  int64_t keypoint_numbers = 0;  // For each of those.
  bool is_rt_detr = false;
  bool chooses_boxes = false;  // It is end to end, or was exported with NMS.
};

// The values of {0: 'person', 1: "yellow lady's slipper"}, or of a list. YOLOv5 has them too.
std::vector<std::string> class_names_in_metadata(const Network& network);

}  // namespace keel::vision
