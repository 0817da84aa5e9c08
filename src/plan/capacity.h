// Whether a run is better off with its counts held on the device, or with a pause for each.
#pragma once

#include "plan/backend.h"
#include "plan/schedule.h"

namespace keel::core {

// False if the graph is sure to be too large for `suits_capacity`, at any sizes.
bool may_suit_capacity(const Graph& graph, const DeviceRates& rates);

// Whether to keep the counts on the device, given bindings with each at its capacity. False if that
// takes far more memory than the rest of the run, as NonZero's does over a large image, or if the
// run should be tiled for the CPU's cache, which held counts prevent.
bool suits_capacity(const Schedule& schedule, const Bindings& bindings, const DeviceRates& rates);

}  // namespace keel::core
