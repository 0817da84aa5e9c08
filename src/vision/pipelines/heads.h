// The forms in which detectors give their boxes.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

// Boxes are [boxes, 4]: x0, y0, x1 and y1 in the pixels of the network's input.
struct Candidates {
  Value boxes;
  Value scores;   // [boxes], or with no classes [boxes, classes].
  Value classes;  // [boxes]
};

// What a head is given, and what it tells of the model.
struct HeadContext {
  const Network& network;
  Values outputs;
  Value extent;  // float32: the input's width, height, width and height.
  std::optional<Size> size;
  int64_t labels = 0;  // How many there are.

  int64_t classes = 0;  // If the outputs' shapes say.
};

struct Head {
  const char* name;
  // Throws `unsupported` if the outputs do not have its form.
  Candidates (*decode)(HeadContext&);
  const char* usual_settings;  // Those that such models are trained with, as keys and values.
  bool counts_from_one = false;
};

// The setting `head`, or the one that the model's inputs and outputs suggest.
const Head& choose_head(const Network& network, int64_t labels, Choices& choices);

}  // namespace keel::vision
