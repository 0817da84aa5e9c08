// Chooses a detector's results from its candidates.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace keel::vision {

using Corners = std::array<float, 4>;  // x0, y0, x1, y1
using Quadrilateral = std::array<std::array<float, 2>, 4>;

float intersection_over_union(const Corners& a, const Corners& b);

struct Candidate {
  float score = 0;
  uint32_t box = 0;  // A position. One box may be a candidate for several classes.
  int64_t category = 0;
};

// Greedy non-maximum suppression.
struct Suppression {
  // Those that stay, the best first. `image` is the image's width and height in the boxes' units.
  std::vector<Candidate> operator()(std::vector<Candidate> candidates,
                                    std::span<const Corners> boxes,
                                    std::array<float, 2> image) const;
  // Of oriented boxes, as Ultralytics does it: their overlap is ProbIoU (Llerena et al., 2021), and
  // a box that is suppressed still suppresses others.
  std::vector<Candidate> operator()(std::vector<Candidate> candidates,
                                    std::span<const Quadrilateral> boxes) const;

  // The IoU with a better box that is too much if exceeded. Without one, nothing is suppressed.
  std::optional<float> overlap;
  bool is_across_classes = false;
  // For Distance-IoU (Zheng et al., 2020): the power of the penalty for centres that lie apart.
  std::optional<float> distance_power;
  // Once there are `most` results, only those that score above `certain` are added.
  size_t most = 0;
  float certain = 0;
};

}  // namespace keel::vision
