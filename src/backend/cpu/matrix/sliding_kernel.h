// Depthwise convolutions and pools: each channel is combined with its own neighbours alone.
#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// These are for a depthwise Product.
int64_t sliding_workspace_bytes(const Product& product);
HostBackend::Kernel sliding_kernel(const Product& product, const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
