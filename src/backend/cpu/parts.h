#pragma once

#include <algorithm>
#include <cstdint>

#include "base/checked.h"

namespace keel::core::cpu {

// The size of the parts when `total` is cut evenly into as few as can hold `most` each.
inline int64_t even_part(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, std::max<int64_t>(most, 1)));
}

constexpr int64_t kWord = sizeof(float);
constexpr int64_t kLineElements = 64 / kWord;  // In a cache line.

// A pitch of an odd number of lines, so that the rows fall in different sets of the cache.
inline int64_t staggered(int64_t elements) {
  return (ceil_div(elements, kLineElements) | 1) * kLineElements;
}

}  // namespace keel::core::cpu
