#pragma once

#include <algorithm>
#include <cstdint>

#include "base/checked.h"

namespace keel::core::cpu {

// The size of the parts when `total` is cut evenly into as few as can hold `most` each.
inline int64_t even_part(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, std::max<int64_t>(most, 1)));
}

}  // namespace keel::core::cpu
