// What the opaque primitives' kernels share on the device.
#pragma once

#include "backend/cuda/kernels/opaque_params.h"
#include "backend/cuda/kernels/prelude.cuh"

namespace keel::kernels {

// Earlier kernels write the count table, so these two must follow wait_for_prior_kernels.
INLINE i64 value_of(Size size) { return size.held ? *(const volatile i64*)size.held : size.most; }
INLINE bool has_failed(const i64* status) { return status && *(const volatile i64*)status != 0; }

}  // namespace keel::kernels
