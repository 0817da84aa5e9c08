// The colours of classes, and of quantities.
#pragma once

#include <array>
#include <cstdint>

namespace keel::vision {

using Rgb = std::array<uint8_t, 3>;

// Each of the first 256 is as far from those before it as the eye allows. Then they repeat.
Rgb colour_of(int64_t index);
// Black or white, whichever reads better on it.
Rgb text_colour_on(const Rgb& ground);
// From black at 0, through purple and orange, to pale yellow at 1.
Rgb heat_colour(float share);

}  // namespace keel::vision
