#pragma once

#include <cstdint>

namespace keel::core::cpu {

// The instruction sets that kernels are compiled for. The baseline is SSSE3 on x86, NEON on Arm.
// AMX goes with AVX-512.
enum class Isa : uint8_t { Baseline, Avx2, Avx512, Amx };

// The best that this processor has and that KEEL_CPU_ISA allows.
Isa choose_isa();
// Whether the processor sums products of bytes in vectors of this width.
bool has_dot_products(Isa isa);

}  // namespace keel::core::cpu
