#include "vision/pipelines/suppression.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_map>

namespace keel::vision {
namespace {

float area(const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

float intersection_over_union(const Corners& a, const Corners& b) {
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (!(std::min(width, height) > 0)) return 0;
  return width * height / (area(a) + area(b) - width * height);
}

// The squared distance of the centres, over the squared diagonal of the box around both. Darknet
// measures both in shares of the image's sides.
float separation(const Corners& a, const Corners& b, std::array<float, 2> image) {
  float distance = 0;
  float diagonal = 0;
  for (const size_t axis : {0, 1}) {
    const size_t end = axis + 2;
    const float apart = (a[axis] + a[end] - b[axis] - b[end]) / 2 / image[axis];
    const float across = (std::max(a[end], b[end]) - std::min(a[axis], b[axis])) / image[axis];
    distance += apart * apart;
    diagonal += across * across;
  }
  return distance / diagonal;
}

Corners in_order(const Corners& box) {
  return {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[0], box[2]),
          std::max(box[1], box[3])};
}

}  // namespace

std::vector<Candidate> Suppression::operator()(std::vector<Candidate> candidates,
                                               std::span<const Corners> boxes,
                                               std::array<float, 2> image) const {
  const auto is_worse = [](const Candidate& a, const Candidate& b) {
    return std::tie(a.score, b.box, b.category) < std::tie(b.score, a.box, a.category);
  };
  const auto is_too_close = [&](const Corners& a, const Corners& b) {
    const float common = intersection_over_union(a, b);
    return common > *overlap &&
           (!distance_power ||
            common - std::pow(separation(a, b, image), *distance_power) > *overlap);
  };
  std::vector<Candidate> results;
  std::unordered_map<int64_t, std::vector<Corners>> kept;
  // A heap, as a low threshold lets through far more candidates than are ever looked at.
  std::ranges::make_heap(candidates, is_worse);
  while (!candidates.empty() && (results.size() < most || candidates.front().score > certain)) {
    std::ranges::pop_heap(candidates, is_worse);
    const Candidate next = candidates.back();
    candidates.pop_back();
    if (overlap) {
      const Corners box = in_order(boxes[next.box]);
      std::vector<Corners>& rivals = kept[next.category];
      // One object's candidates score alike, so the box that beats this one is often a late one.
      if (std::any_of(rivals.rbegin(), rivals.rend(),
                      [&](const Corners& rival) { return is_too_close(rival, box); }))
        continue;
      rivals.push_back(box);
    }
    results.push_back(next);
  }
  return results;
}

}  // namespace keel::vision
