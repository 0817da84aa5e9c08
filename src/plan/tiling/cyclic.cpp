#include "plan/tiling/cyclic.h"

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

Interval moved(const Interval& range, int64_t by) { return {range.begin + by, range.end + by}; }

Interval hull(const Interval& a, const Interval& b) {
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

Interval cyclic_hull(const Interval& a, const Interval& b, int64_t extent) {
  const Interval straight = hull(a, b);
  const Interval around =
      a.begin < b.begin ? hull(a, moved(b, -extent)) : hull(moved(a, -extent), b);
  const bool wraps_already = wraps(straight);
  if (around.size() < (wraps_already ? straight.size() : straight.size() / 2))
    return modulo(around, extent);
  return wraps_already ? modulo(straight, extent) : straight;
}

}  // namespace

Interval modulo(Interval range, int64_t extent) {
  if (range.size() >= extent) return {0, extent};
  return moved(range, -floor_div(range.end - 1, extent) * extent);
}

void include_cyclically(Box& box, const Box& other, const Extents& shape) {
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (box[axis] != other[axis]) box[axis] = cyclic_hull(box[axis], other[axis], shape[axis]);
}

std::vector<Box> pieces_of(const Box& box, const Extents& shape) {
  std::vector<Box> pieces{box};
  for (size_t axis = 0; axis < box.size(); ++axis)
    for (size_t i = 0, count = wraps(box[axis]) ? pieces.size() : 0; i < count; ++i) {
      pieces[i][axis].begin = 0;
      pieces.push_back(pieces[i]);
      pieces.back()[axis] = {box[axis].begin + shape[axis], shape[axis]};
    }
  return pieces;
}

Box moved_around(Box outer, const Box& inner, const Extents& shape) {
  for (size_t axis = 0; axis < outer.size(); ++axis)
    if (wraps(outer[axis]) && inner[axis].begin >= outer[axis].end)
      outer[axis] = moved(outer[axis], shape[axis]);
  return outer;
}

}  // namespace keel::core::tiling
