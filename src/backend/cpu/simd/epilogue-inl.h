// What the matrix kernels do to their sums in registers. Included once for each Highway target.
#if defined(KEEL_SIMD_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_EPILOGUE_INL_H
#undef KEEL_SIMD_EPILOGUE_INL_H
#else
#define KEEL_SIMD_EPILOGUE_INL_H
#endif

#include "backend/cpu/simd/vector-inl.h"

// For a lambda that touches vectors in registers.
#define KEEL_INLINED __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// sum + a * b, in the register of `sum` and in the order written. Left to itself, GCC moves the
// sums of an unrolled loop from register to register, and spills. So only such targets unroll.
constexpr bool kAddsInPlace = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
HWY_INLINE Floats add_in_place(Floats sum, Floats a, Floats b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Each step is tested for once, and then done to all that `sums.for_each` visits.
template <typename Sums>
HWY_INLINE void apply_ramp(const RampSteps& ramp, Sums& sums) {
  if (ramp.leaks) {
    const Floats slope = splat(ramp.slope);
    sums.for_each([&](Floats& x, auto...) KEEL_INLINED {
      // The sign is read without a vector of zeros, which the compiler would keep in a register
      // throughout the caller's loops.
      const auto is_negative = hn::MaskFromVec(from_bits(hn::ShiftRight<31>(bits_of(x))));
      x = hn::IfThenElse(is_negative, x * slope, x);
    });
  }
  if (!ramp.clamps) return;
  const Floats low = splat(ramp.low);
  sums.for_each([&](Floats& x, auto...) KEEL_INLINED { x = at_least(x, low); });
  if (!ramp.has_ceiling) return;
  const Floats high = splat(ramp.high);
  sums.for_each([&](Floats& x, auto...) KEEL_INLINED { x = at_most(x, high); });
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
