// Vectors of 32-bit lanes. Included once for each Highway target.
#if defined(KEEL_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_VECTOR_INL_H
#undef KEEL_SIMD_VECTOR_INL_H
#else
#define KEEL_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backend/cpu/simd/kernels.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define KEEL_UNROLLED _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;

HWY_INLINE Floats splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Ints bits_of(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats from_bits(Ints x) { return hn::BitCast(kFloats, x); }

HWY_INLINE Floats load_all(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store_all(Floats x, float* to) { hn::StoreU(x, kFloats, to); }

// `count` is at most kLanes. The other lanes read as 0.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  if (count == kLanes) return load_all(from);
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return load_all(lanes);
#endif
}

HWY_INLINE void store_first(Floats x, float* to, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  _mm512_mask_storeu_ps(to, hn::FirstN(kFloats, count).raw, x.raw);  // Highway 0.16 lacks this.
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  // AVX2's masked store is microcoded on AMD's processors.
  if (count == kLanes) return store_all(x, to);
  __m128 part = _mm256_castps256_ps128(x.raw);
  if (count & 4) {
    _mm_storeu_ps(to, part);
    part = _mm256_extractf128_ps(x.raw, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), _mm_castps_si128(part));
    part = _mm_movehl_ps(part, part);
  }
  if (count & 1) _mm_store_ss(to + (count & 6), part);
#else
  if (count == kLanes) return store_all(x, to);
  float lanes[kLanes];
  store_all(x, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
#endif
}

// These give `x` if either argument is NaN, which on x86 takes one instruction.
#if HWY_ARCH_X86
HWY_INLINE Floats at_least(Floats x, Floats low) { return hn::Max(low, x); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return hn::Min(high, x); }
#else
HWY_INLINE Floats at_least(Floats x, Floats low) { return hn::IfThenElse(x < low, low, x); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return hn::IfThenElse(x > high, high, x); }
#endif

// NaN if either is.
HWY_INLINE Floats lesser(Floats a, Floats b) { return hn::IfThenElse(a == a, at_most(b, a), a); }
HWY_INLINE Floats greater(Floats a, Floats b) { return hn::IfThenElse(a == a, at_least(b, a), a); }

HWY_INLINE Floats leaked(Floats x, Floats slope) {
  return hn::IfThenElse(x < splat(0), x * slope, x);
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
