// Rough times, by which one way of tiling is preferred to another.
#pragma once

#include "plan/backend.h"

namespace keel::core::tiling {

struct Effort {
  double seconds = 0;         // For the whole result. A window takes its share.
  double launch_seconds = 0;  // For any window, however small.
};

Effort effort_of(const Step& step, const Bindings& bindings, const Pace& pace);

}  // namespace keel::core::tiling
