#pragma once

#include "backend/cpu/machine.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// Runs any step, by interpreting its loop nest.
HostBackend::Kernel nest_kernel(const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
