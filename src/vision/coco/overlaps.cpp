#include "vision/coco/overlaps.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "vision/image/mask.h"

namespace keel::vision::coco {
namespace {

// Of a crowd, any part may be found.
double share_in_common(double common, double found, double wanted, bool is_crowd) {
  return common > 0 ? common / (is_crowd ? found : found + wanted - common) : 0;
}

double box_overlap(const Object& result, const Object& truth) {
  const auto& [a, b] = std::tie(result.bounds, truth.bounds);
  const double width = std::min(a[0] + a[2], b[0] + b[2]) - std::max(a[0], b[0]);
  const double height = std::min(a[1] + a[3], b[1] + b[3]) - std::max(a[1], b[1]);
  return share_in_common(std::max(width, 0.0) * std::max(height, 0.0), a[2] * a[3], b[2] * b[3],
                         truth.is_crowd);
}

// How far annotators' points scatter, as a share of the object's size. Only COCO's 17 are known,
// and for any other number this follows Ultralytics.
double scatter_of(size_t keypoint, size_t count) {
  constexpr double kOfCoco[] = {.026, .025, .025, .035, .035, .079, .079, .072, .072,
                                .062, .062, .107, .107, .087, .087, .089, .089};
  return count == std::size(kOfCoco) ? kOfCoco[keypoint] : 1 / static_cast<double>(count);
}

// With no labelled point, any position near the box is right.
double keypoint_similarity(const Object& result, const Object& truth) {
  const bool is_labelled = has_labelled_keypoint(truth);
  double total = 0;
  double counted = 0;
  for (size_t i = 0; i < result.keypoints.size(); ++i) {
    if (is_labelled && truth.keypoints[i][2] <= 0) continue;
    double squares = 0;
    for (const size_t axis : {0, 1}) {
      const double found = result.keypoints[i][axis];
      const auto [start, side] = std::pair(truth.bounds[axis], truth.bounds[axis + 2]);
      const double wanted = is_labelled ? truth.keypoints[i][axis]
                                        : std::clamp(found, start - side, start + 2 * side);
      squares += (found - wanted) * (found - wanted);
    }
    const double variance = std::pow(2 * scatter_of(i, result.keypoints.size()), 2);
    total +=
        std::exp(-squares / variance / (truth.area + std::numeric_limits<double>::epsilon()) / 2);
    ++counted;
  }
  return total / counted;
}

}  // namespace

bool has_labelled_keypoint(const Object& truth) {
  return std::ranges::any_of(truth.keypoints, [](const auto& point) { return point[2] > 0; });
}

std::vector<std::vector<double>> overlaps_of(const Objects& results, const Objects& truths,
                                             Measure measure) {
  std::vector<std::vector<double>> overlaps(results.size());
  if (truths.empty()) return overlaps;
  std::vector<Runs> masks;
  for (const Object* truth : truths)
    if (measure == Measure::Masks) masks.emplace_back(*truth->mask);
  for (size_t i = 0; i < results.size(); ++i) {
    if (measure != Measure::Masks) {
      const auto overlap = measure == Measure::Boxes ? box_overlap : keypoint_similarity;
      for (const Object* truth : truths) overlaps[i].push_back(overlap(*results[i], *truth));
      continue;
    }
    const Runs found(*results[i]->mask);
    for (size_t j = 0; j < truths.size(); ++j)
      overlaps[i].push_back(share_in_common(
          static_cast<double>(found.area_in_common(masks[j])), static_cast<double>(found.area()),
          static_cast<double>(masks[j].area()), truths[j]->is_crowd));
  }
  return overlaps;
}

}  // namespace keel::vision::coco
