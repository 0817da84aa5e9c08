// Whether a run is better off with its counts held on the device, or with a pause for each.
#pragma once

#include "plan/backend.h"
#include "plan/schedule.h"

namespace keel::core {

// False if the graph is sure to be too large for `suits_capacity`, at any sizes.
bool may_suit_capacity(const Graph& graph, const DeviceRates& rates);

// The bindings have each held count at its capacity. That does not suit if it takes far more memory
// than the rest of the run, as NonZero's does over a large image. Nor does it if the run should be
// tiled to stay in the processor's cache, since only a stage without held counts can be.
bool suits_capacity(const Schedule& schedule, const Bindings& bindings, const DeviceRates& rates);

}  // namespace keel::core
