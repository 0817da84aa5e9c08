// What the kernels that pack their operands share. Included once for each Highway target.
#if defined(KEEL_SIMD_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_PACKING_INL_H
#undef KEEL_SIMD_PACKING_INL_H
#else
#define KEEL_SIMD_PACKING_INL_H
#endif

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// Words of four bytes, from a vector of columns in each of four rows.
HWY_INLINE Floats interleaved(const uint8_t* bytes, int64_t pitch) {
  constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kBytes;
  const auto row = [&](int64_t which) HWY_ATTR {
    return hn::PromoteTo(kInts, hn::LoadU(kBytes, bytes + which * pitch));
  };
  return from_bits(row(0) | hn::ShiftLeft<8>(row(1)) | hn::ShiftLeft<16>(row(2)) |
                   hn::ShiftLeft<24>(row(3)));
}

// Flips these bits of each word. It also writes the rest of the last vector, as if that had zeros.
HWY_INLINE void copy_words(const float* from, int64_t count, float* to, Floats flips) {
  int64_t k = 0;
  for (; k + kLanes <= count; k += kLanes) store_all(hn::Xor(load_all(from + k), flips), to + k);
  if (k < count) store_all(hn::Xor(load_first(from + k, count - k), flips), to + k);
}

// The same of the segments of one row of `a`, which it puts side by side.
HWY_INLINE void join_segments(const ProductBlock& block, int64_t row, float* to, Floats flips) {
  const int64_t depth = block.depth;
  const int64_t pitch = block.a_pitch;
  const int64_t shift = block.a_shift;
  const float* const* segment = block.a + row;
  for (int64_t left = block.segments; left > 0; --left, segment += pitch, to += depth)
    copy_words(*segment + shift, depth, to, flips);
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
