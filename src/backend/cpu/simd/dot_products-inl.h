// Terms for product-inl.h whose words hold four bytes. Highway has no such operation, and the best
// instructions are not in its targets. Included once for each Highway target.
#if defined(KEEL_SIMD_DOT_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_DOT_PRODUCTS_INL_H
#undef KEEL_SIMD_DOT_PRODUCTS_INL_H
#else
#define KEEL_SIMD_DOT_PRODUCTS_INL_H
#endif

#include <cstring>

#include "backend/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

struct ByteTerms {
  static constexpr bool kAreFloats = false;
  static constexpr int kUnrolledSteps = kAddsInPlace ? 2 : 1;

  static HWY_INLINE Floats broadcast(const float* bytes) {
    float word = 0;
    std::memcpy(&word, bytes, sizeof(word));
    return splat(word);
  }
};

// For a processor that has no dot products.
struct PlainTerms : ByteTerms {
  static constexpr bool kSaturate = HWY_ARCH_X86;  // Each pair of products, at 16 bits.
  static constexpr bool kFitTallTiles = kLanes == 16;

  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // In place and in order, as add_in_place is.
    Floats pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(pairs.raw)
                 : "v"(inputs.raw), "v"(weights.raw), "v"(hn::Set(kInts, 0x10001).raw));
    return sums;
#elif HWY_ARCH_X86
    const __m128i pairs = _mm_maddubs_epi16(bits_of(inputs).raw, bits_of(weights).raw);
    return from_bits(bits_of(sums) + Ints{_mm_madd_epi16(pairs, _mm_set1_epi16(1))});
#elif HWY_ARCH_ARM_A64
    const int8x16_t x = vreinterpretq_s8_f32(inputs.raw);
    const int8x16_t w = vreinterpretq_s8_f32(weights.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)));
    return from_bits(bits_of(sums) + Ints(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, w)))));
#else
    Ints total = bits_of(sums);
    for (const int shift : {0, 8, 16, 24})
      total += hn::ShiftRight<24>(hn::ShiftLeftSame(bits_of(inputs), shift)) *
               hn::ShiftRight<24>(hn::ShiftLeftSame(bits_of(weights), shift));
    return from_bits(total);
#endif
  }
};

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64
struct DotProductTerms : ByteTerms {
  static constexpr bool kSaturate = false;
  static constexpr bool kFitTallTiles = true;

  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
#if HWY_ARCH_ARM_A64
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(inputs.raw), "w"(weights.raw));
#elif HWY_TARGET <= HWY_AVX3
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0"
                 : "+x"(sums.raw)
                 : "x"(inputs.raw), "x"(weights.raw));
#endif
    return sums;
  }
};
#else
using DotProductTerms = PlainTerms;
#endif

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
