// The forms in which detectors give their boxes.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

struct Proposals {
  Value boxes;    // [boxes, 4]: x0, y0, x1 and y1 in the network's input, in the model's `units`.
  Value scores;   // [boxes, classes], or [boxes] with the next.
  Value classes;  // [boxes], in float32.

  // Some models have more. Positions are in the units of the boxes.
  Value corners;       // [boxes, 4, 2], of oriented boxes. The upright ones lie around them.
  Value keypoints;     // [boxes, keypoints, 3]: x, y and a score.
  Value bitmaps;       // [boxes, height, width]: each mask's probabilities, in uint8.
  Value coefficients;  // [boxes, prototypes]: each mask as a sum of the next.
  Value prototypes;    // [prototypes, height, width]
};

// A sign that the outputs do not have the head's form.
struct Doubt {
  Value holds;         // A bool.
  const char* reason;  // It follows "but".
};

// What a head is given, and what it tells of the model.
struct HeadContext {
  const Network& network;
  Values outputs;
  std::optional<Size> size;

  int64_t classes = 0;  // If the outputs' shapes say.
  int64_t keypoints = 0;
  std::vector<Doubt> doubts;
};

struct Head {
  enum Traits : uint8_t {
    kOverlaps = 1,       // It gives many boxes for an object, and so needs suppression.
    kBestClassOnly = 2,  // Its own predictor gives a box no second class.
    kCountsFromOne = 4,  // Class 0 is the background.
    kInShares = 8,       // Of the input's sides, and not in pixels.
    kUnitsVary = 16,     // Its exporters differ in that.
  };

  bool has(Traits trait) const { return (traits & trait) != 0; }
  // Throws `unsupported` if the outputs do not have its form.
  Proposals decode(HeadContext& context) const;

  const char* name;
  Proposals (*read)(HeadContext&);
  const char* usual_settings;  // Those that such models are trained with, as keys and values.
  int traits = 0;
};

// In the order in which they are listed to the user.
std::span<const Head> all_heads();

// The outputs of boxes, and of a score for each class.
std::optional<std::pair<size_t, size_t>> find_boxes_and_scores(const Network& network);
bool is_boxes(const Port& port);
bool is_integers(const Port& port);
Network::Test named(const char* word);
// Those of a mask, of keypoints or of an angle, in each of a YOLO's rows.
int64_t numbers_after_classes(const Network& network);
// YOLOX has one box to each cell of grids with these strides.
constexpr int64_t kGridStrides[] = {8, 16, 32};

}  // namespace keel::vision
