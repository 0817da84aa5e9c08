// Rough times, by which one way of tiling is preferred to another.
#pragma once

#include "plan/backend.h"

namespace keel::core::tiling {

struct Cost {
  double seconds = 0;          // For the whole result. A window takes its share.
  double launch_seconds = 0;   // For any window, however small.
  double missing_seconds = 0;  // Extra time for the whole result if it misses the cache.
};

// What a step does for its window. Only a matrix primitive's operations are counted.
struct Workload {
  double operations = 0;
  double bytes = 0;
};

Workload workload_of(const Step& step, const Bindings& bindings);
Cost cost_of(const Step& step, const Bindings& bindings, const DeviceRates& rates);

}  // namespace keel::core::tiling
