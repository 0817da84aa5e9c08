// What can be known of a symbolic integer without knowing its value.
#pragma once

#include <functional>

#include "graph/dim.h"

namespace keel::core {

Range range_of(const Dim& x);
// With the ranges of symbols and variables given by `leaf`.
Range range_of(const Dim& x, const std::function<Range(const Atom&)>& leaf);
// The range of a compound atom whose operands have these ranges.
Range range_of(Atom::Kind kind, Range a, Range b);

// False means only that no proof was found.
bool provably_nonnegative(const Dim& x);
inline bool provably_less(const Dim& a, const Dim& b) { return provably_nonnegative(b - a - 1); }

}  // namespace keel::core
