// Matrix products of bytes, which are multiplied four at a time by a dot-product instruction.
// Without one they are widened to 16 bits and multiplied two at a time, as x86's instruction for
// pairs of bytes saturates.
#include <algorithm>
#include <array>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/byte_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats broadcast_word(const float* bytes) {
  float word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return splat(word);
}

constexpr hn::ScalableTag<int16_t> kShorts;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

// Highway 0.16, which Ubuntu 22.04 has, lacks this operation.
HWY_INLINE Floats add_pair_products(Floats sums, Shorts inputs, Shorts weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // In place and in order, as add_in_place is.
  Shorts pairs;
  asm volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
               : "+v"(sums.raw), "=&v"(pairs.raw)
               : "v"(inputs.raw), "v"(weights.raw));
  return sums;
#else
#if HWY_ARCH_ARM_A64
  const Ints pairs(vpaddq_s32(vmull_s16(vget_low_s16(inputs.raw), vget_low_s16(weights.raw)),
                              vmull_high_s16(inputs.raw, weights.raw)));
#elif HWY_ARCH_X86
  const Ints pairs{_mm_madd_epi16(inputs.raw, weights.raw)};
#else
  Ints rest = hn::Zero(kInts);
  const Ints some = hn::ReorderWidenMulAccumulate(kInts, inputs, weights, hn::Zero(kInts), rest);
  const Ints pairs = hn::RearrangeToOddPlusEven(some, rest);
#endif
  return from_bits(bits_of(sums) + pairs);
#endif
}

// A word holds two 16-bit numbers.
struct PairTerms {
  static constexpr bool kAreFloats = false;
  static constexpr int kUnrolledSteps = kAddsInPlace ? 2 : 1;

  static HWY_INLINE Floats broadcast(const float* word) { return broadcast_word(word); }
  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
    return add_pair_products(sums, hn::BitCast(kShorts, inputs), hn::BitCast(kShorts, weights));
  }
};

// `count` is a multiple of four. The last vector overlaps the one before.
template <int64_t kCount = 2 * kLanes, typename Byte>
HWY_INLINE void widen(const Byte* from, int64_t count, int16_t* to) {
  if constexpr (kCount > 4)
    if (count < kCount) return widen<kCount / 2>(from, count, to);
  constexpr hn::CappedTag<int16_t, kCount> kWide;
  constexpr hn::Rebind<Byte, hn::CappedTag<int16_t, kCount>> kBytes;
  const auto widen_from = [&](int64_t at) KEEL_INLINED {
    hn::StoreU(hn::PromoteTo(kWide, hn::LoadU(kBytes, from + at)), kWide, to + at);
  };
  for (int64_t at = 0; at + kCount < count; at += kCount) widen_from(at);
  widen_from(count - kCount);
}

// Widens a few rows of `a` at a time, which then serve all the panels.
template <typename Byte>
void multiply_widened(const ProductBlock& block) {
  alignas(64) int16_t wide[kEvenRows / 2 * 4 * kDeepestWidenedBlock];
  std::array<const float*, kEvenRows> rows;
  const int64_t bytes = 4 * block.depth;
  const int64_t most_rows =
      2 * block.segments * block.depth > kDeepestWidenedBlock ? kEvenRows / 2 : kEvenRows;
  ProductBlock part = block;
  part.a = rows.data();
  part.a_shift = 0;
  part.segments = 1;
  part.depth = 2 * block.segments * block.depth;
  for (int64_t first = 0; first < block.rows; first += part.rows, part.out += part.rows) {
    part.rows = std::min(most_rows, block.rows - first);
    int16_t* to = wide;
    for (int64_t r = 0; r < part.rows; ++r) {
      rows[r] = reinterpret_cast<const float*>(to);
      for (int64_t s = 0; s < block.segments; ++s, to += bytes)
        widen(reinterpret_cast<const Byte*>(block.a[s * block.a_pitch + first + r] + block.a_shift),
              bytes, to);
    }
    multiply<PairTerms>(part);
  }
}

void interleave_pairs(float* to, const int8_t* from, int64_t depth, int64_t width, float*) {
  constexpr hn::Rebind<int8_t, hn::ScalableTag<float>> kBytes;
  for (int64_t k = 0; k < 2 * depth; ++k, from += 2 * width, to += width) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const Ints low = hn::PromoteTo(kInts, hn::LoadU(kBytes, from + column));
      const Ints high = hn::PromoteTo(kInts, hn::LoadU(kBytes, from + width + column));
      store_all(from_bits((low & hn::Set(kInts, 0xFFFF)) | hn::ShiftLeft<16>(high)), to + column);
    }
  }
}

constexpr ByteKernels kWideningKernels{true, DType::I8, multiply_widened<uint8_t>,
                                       multiply_widened<int8_t>, interleave_pairs};

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64
// Highway has no such operation, and the instruction is not in its targets. The weights are signed.
// So are the inputs on ARM, but on x86 they are unsigned.
HWY_INLINE Floats add_dot_products(Floats sums, Floats inputs, Floats weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
#elif HWY_ARCH_ARM_A64
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(inputs.raw), "w"(weights.raw));
#else
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(inputs.raw), "x"(weights.raw));
#endif
  return sums;
}

// Flipping them turns bytes of the other kind into the instruction's, and adds their own value.
HWY_INLINE Floats sign_bits_of_bytes() {
  return from_bits(hn::Set(kInts, static_cast<int32_t>(0x80808080U)));
}

template <bool kFlips>
struct ByteTerms {
  static constexpr bool kAreFloats = false;
  static constexpr int kUnrolledSteps = 1;

  static HWY_INLINE Floats broadcast(const float* word) {
    return kFlips ? hn::Xor(broadcast_word(word), sign_bits_of_bytes()) : broadcast_word(word);
  }
  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
    return add_dot_products(sums, inputs, weights);
  }
};

void interleave_bytes(float* to, const int8_t* from, int64_t depth, int64_t width,
                      float* flipped_start) {
  constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kBytes;
  for (int64_t column = 0; column < width; column += kLanes) {
    Floats excess = splat(0);
    for (int64_t k = 0; k < depth; ++k) {
      const auto row = [&](int64_t which) HWY_ATTR {
        const auto* bytes = reinterpret_cast<const uint8_t*>(from) + (4 * k + which) * width;
        return hn::PromoteTo(kInts, hn::LoadU(kBytes, bytes + column));
      };
      const Floats words = from_bits(row(0) | hn::ShiftLeft<8>(row(1)) | hn::ShiftLeft<16>(row(2)) |
                                     hn::ShiftLeft<24>(row(3)));
      store_all(words, to + k * width + column);
      excess = add_dot_products(excess, sign_bits_of_bytes(), words);
    }
    store_all(from_bits(hn::Neg(bits_of(excess))), flipped_start + column);
  }
}

constexpr ByteKernels kDotProductKernels{false, HWY_ARCH_X86 ? DType::I8 : DType::U8,
                                         multiply<ByteTerms<false>>, multiply<ByteTerms<true>>,
                                         interleave_bytes};
#else
constexpr ByteKernels kDotProductKernels = kWideningKernels;
#endif

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

ByteKernels byte_kernels(Isa isa) {
  return has_dot_products(isa) ? KEEL_VERSION_FOR(isa, kDotProductKernels)
                               : KEEL_VERSION_FOR(isa, kWideningKernels);
}

}  // namespace keel::core::cpu
#endif
