// The common forms of the opaque primitives, on plain arrays.
#pragma once

#include "backend/cpu/machine.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

int64_t opaque_workspace_bytes(const Step& step, const Bindings& bindings, const Machine& machine);
// The reference kernel, for any other form.
HostBackend::Kernel opaque_kernel(const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
