#pragma once

#include "backend/cpu/nest/code.h"

namespace keel::core::cpu {

// Given code in which each of `values` values has a register to itself, lets those share one that
// are never needed at once, and lays the registers out in scratch memory.
void allocate_registers(Code& code, size_t values);

}  // namespace keel::core::cpu
