// Sets Highway up for the members of Isa, and goes before any of its headers. Highway's own
// dispatch is not used, as it needs a shared library.
#pragma once

#include "backend/cpu/simd/isa.h"

#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSSE3))
#else
// Vectors of unknown size cannot be kept in arrays. The bits below NEON's are the kinds of SVE.
#define HWY_DISABLED_TARGETS ((HWY_NEON - 1) | HWY_RVV)
#define HWY_COMPILE_ONLY_STATIC
#endif

namespace keel::core::cpu {

// A version is null if it is another processor's.
template <typename T>
const T& version_for(Isa isa, const T* baseline, decltype(baseline) avx2,
                     decltype(baseline) avx512) {
  const T* version = isa >= Isa::Avx512 ? avx512 : isa == Isa::Avx2 ? avx2 : nullptr;
  return version ? *version : *baseline;
}

}  // namespace keel::core::cpu

#define KEEL_VERSION_FOR(isa, name) \
  version_for(isa, &HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name))
