// Boxes that may wrap around the ends of a tensor's axes, as the footprint of a roll does.
//
// An interval lies inside [0, extent), or else it wraps: it begins below 0, where index -1 stands
// for the last, ends above 0, and is shorter than the axis.
#pragma once

#include <vector>

#include "base/box.h"

namespace keel::core::tiling {

inline bool wraps(const Interval& range) { return range.begin < 0; }
inline bool wraps(const Box& box) {
  return std::ranges::any_of(box, [](const Interval& range) { return wraps(range); });
}

// The indices that those of any interval leave as remainders.
Interval modulo(Interval range, int64_t extent);
// Grows `box` to hold `other`. It goes around the ends if that is much the shorter way.
void include_cyclically(Box& box, const Box& other, const Extents& shape);
// Boxes that do not wrap, and together make up `box`.
std::vector<Box> pieces_of(const Box& box, const Extents& shape);
// `outer`, moved by whole extents so that it holds `inner` in the numbers that `inner` has.
Box moved_around(Box outer, const Box& inner, const Extents& shape);

}  // namespace keel::core::tiling
