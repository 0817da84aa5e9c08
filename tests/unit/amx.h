#pragma once

#include "backend/cpu/simd/kernels.h"

namespace keel::core::test {

// Kernels that give every layer to AMX that can go there, however small. Where the processor lacks
// the instructions, they are emulated as Intel's manual defines them.
cpu::Kernels kernels_preferring_amx();

}  // namespace keel::core::test
