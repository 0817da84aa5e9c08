// Index arithmetic in int32 has twice the lanes of int64, and vector instructions for its products
// and conversions. These say where it gives the same results.
#pragma once

#include "plan/loop_nest.h"

namespace keel::core::cpu {

// I32 if every address and size of a nest without symbols fits in that, as does every part of one.
// Otherwise I64.
DType index_type_of(const LoopNest& nest);

// Whether an int64 expression of a nest whose index type is I32 is sure to fit in that too.
bool fits_int32(const Expr& x);

}  // namespace keel::core::cpu
