#pragma once

#include "backend/cpu/matrix/winograd_schedule.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// The transforms would spread an infinity or a NaN over a whole tile, so a result that has one is
// computed again directly. The launch has the workspace that either method asks for.
HostBackend::Kernel winograd_kernel(const Product& product, const WinogradSchedule& schedule,
                                    const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
