#include "vision/pipelines/suppression.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_map>

namespace keel::vision {
namespace {

float area(const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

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

// The mean and covariance of the points in a rectangle.
struct Gaussian {
  explicit Gaussian(const Quadrilateral& box)
      : x((box[0][0] + box[2][0]) / 2), y((box[0][1] + box[2][1]) / 2) {
    for (const size_t neighbour : {1, 3}) {
      const double across = box[neighbour][0] - box[0][0];
      const double down = box[neighbour][1] - box[0][1];
      xx += across * across / 12;
      yy += down * down / 12;
      xy += across * down / 12;
    }
  }

  double determinant() const { return std::max(xx * yy - xy * xy, 0.0); }

  double x;
  double y;
  double xx = 0;
  double yy = 0;
  double xy = 0;
};

// One less their Hellinger distance, which follows from their Bhattacharyya distance.
double probabilistic_iou(const Gaussian& a, const Gaussian& b) {
  const double dx = a.x - b.x;
  const double dy = a.y - b.y;
  const double xx = a.xx + b.xx;
  const double yy = a.yy + b.yy;
  const double xy = a.xy + b.xy;
  const double determinant = xx * yy - xy * xy;
  const double distance =
      (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant / 4 +
      std::log(determinant / std::sqrt(a.determinant() * b.determinant()) / 4) / 2;
  return 1 - std::sqrt(1 - std::exp(-std::max(distance, 0.0)));
}

template <typename Region, typename RegionOf, typename IsTooClose>
std::vector<Candidate> survivors(const Suppression& rule, std::vector<Candidate> candidates,
                                 const RegionOf& region_of, const IsTooClose& is_too_close,
                                 bool do_losers_suppress) {
  const auto is_worse = [](const Candidate& a, const Candidate& b) {
    return std::tie(a.score, b.box, b.category) < std::tie(b.score, a.box, a.category);
  };
  std::vector<Candidate> results;
  std::unordered_map<int64_t, std::vector<Region>> earlier;
  // A heap, as a low threshold lets through far more candidates than are ever looked at.
  std::ranges::make_heap(candidates, is_worse);
  while (!candidates.empty() &&
         (results.size() < rule.most || candidates.front().score > rule.certain)) {
    std::ranges::pop_heap(candidates, is_worse);
    const Candidate next = candidates.back();
    candidates.pop_back();
    if (rule.overlap) {
      const Region region = region_of(next.box);
      std::vector<Region>& rivals = earlier[rule.is_across_classes ? 0 : next.category];
      // One object's candidates score alike, so the box that beats this one is often a late one.
      const bool loses = std::any_of(rivals.rbegin(), rivals.rend(), [&](const Region& rival) {
        return is_too_close(rival, region);
      });
      if (!loses || do_losers_suppress) rivals.push_back(region);
      if (loses) continue;
    }
    results.push_back(next);
  }
  return results;
}

}  // namespace

float intersection_over_union(const Corners& a, const Corners& b) {
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (!(std::min(width, height) > 0)) return 0;
  return width * height / (area(a) + area(b) - width * height);
}

std::vector<Candidate> Suppression::operator()(std::vector<Candidate> candidates,
                                               std::span<const Corners> boxes,
                                               std::array<float, 2> image) const {
  const auto is_too_close = [&](const Corners& a, const Corners& b) {
    const float common = intersection_over_union(a, b);
    return common > *overlap &&
           (!distance_power ||
            common - std::pow(separation(a, b, image), *distance_power) > *overlap);
  };
  return survivors<Corners>(
      *this, std::move(candidates), [&](uint32_t row) { return in_order(boxes[row]); },
      is_too_close, /*do_losers_suppress=*/false);
}

std::vector<Candidate> Suppression::operator()(std::vector<Candidate> candidates,
                                               std::span<const Quadrilateral> boxes) const {
  return survivors<Gaussian>(
      *this, std::move(candidates), [&](uint32_t row) { return Gaussian(boxes[row]); },
      [&](const Gaussian& a, const Gaussian& b) { return probabilistic_iou(a, b) > *overlap; },
      /*do_losers_suppress=*/true);
}

}  // namespace keel::vision
