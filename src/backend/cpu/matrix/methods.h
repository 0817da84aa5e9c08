// Chooses how a Product is computed.
#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// In bytes.
struct ProductWorkspace {
  int64_t least;
  int64_t fastest;
};
ProductWorkspace product_workspace(const Product& product, const Machine& machine);

// Of the methods that fit the launch's workspace.
HostBackend::Kernel fastest_kernel(const Product& product, const Launch& launch, Machine& machine);

}  // namespace keel::core::cpu
