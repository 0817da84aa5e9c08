// Concrete sizes, and boxes of indices within them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/cancellation.h"

namespace keel::core {

using Extents = std::vector<int64_t>;
using Point = std::vector<int64_t>;

// [begin, end)
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool contains(int64_t index) const { return begin <= index && index < end; }
  // The part inside [0, extent).
  Interval clip(int64_t extent) const {
    const int64_t first = std::clamp<int64_t>(begin, 0, extent);
    return {first, std::clamp(end, first, extent)};
  }
  auto operator<=>(const Interval&) const = default;
};

using Box = std::vector<Interval>;

int64_t element_count(const Extents& shape);
Extents row_major_strides(const Extents& shape);
Box whole(const Extents& shape);
// As a real number, which cannot overflow.
double volume(const Box& box);
// Grows `box` to hold `other`. Neither is empty.
void include(Box& box, const Box& other);

// Visits each point of a box in row-major order, unless the call is cancelled.
template <typename Visit>
void for_each_point(const Box& box, Visit&& visit) {
  Point at;
  for (const Interval& range : box) {
    if (range.size() <= 0) return;
    at.push_back(range.begin);
  }
  for (uint8_t visited = 0;; ++visited) {
    if (visited == 0) check_cancelled();
    visit(static_cast<const Point&>(at));
    size_t axis = box.size();
    for (; axis > 0 && ++at[axis - 1] == box[axis - 1].end; --axis)
      at[axis - 1] = box[axis - 1].begin;
    if (axis == 0) return;
  }
}

}  // namespace keel::core
