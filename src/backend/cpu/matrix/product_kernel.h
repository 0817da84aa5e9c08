#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// The launch has the workspace that the product's Schedule asks for.
HostBackend::Kernel product_kernel(const Product& product, const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
