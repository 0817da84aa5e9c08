#pragma once

#include "backend/cpu/matrix/amx_schedule.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// Floats whose sums are not all finite are multiplied again by product_kernel, whose workspace the
// launch must have too.
HostBackend::Kernel amx_kernel(const Product& product, const AmxSchedule& schedule,
                               const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
