#include "backend/cpu/simd/amx_kernels.h"

#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/amx_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/amx-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// Compilers' own intrinsics would need the whole file to be compiled for AMX. Pitches are in words.
struct Tiles {
  static void configure() {
    struct alignas(64) Configuration {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kWholeTiles;
    asm volatile("ldtilecfg %0" : : "m"(kWholeTiles));
  }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  HWY_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  HWY_INLINE void load(const float* from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(kTile) : "memory");
  }
  template <int kTile>
  HWY_INLINE void store(float* to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(pitch), "i"(kTile) : "memory");
  }
  template <typename Element, int kSums, int kA, int kB>
  HWY_INLINE void multiply() {
    if constexpr (std::is_same_v<Element, float>)
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
    else if constexpr (std::is_signed_v<Element>)
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
    else
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
};

constexpr const AmxKernels* kAmxKernels = &kAmxKernelsOn<Tiles>;
#else
constexpr const AmxKernels* kAmxKernels = nullptr;
#endif

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const AmxKernels* amx_kernels(Isa isa) {
  return isa == Isa::Amx ? KEEL_VERSION_FOR(isa, kAmxKernels) : nullptr;
}

}  // namespace keel::core::cpu
#endif
