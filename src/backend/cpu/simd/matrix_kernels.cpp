#include <algorithm>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/matrix_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

// The sums take three quarters of the registers, of which AVX-512 and NEON have 32.
constexpr int kPanelVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

// Bytes are multiplied four at a time by a dot-product instruction. Without one they are widened to
// 16 bits and multiplied two at a time, as x86's instruction for pairs of bytes saturates.
enum class Terms : uint8_t { Floats, Bytes, FlippedBytes, WidenedUnsigned, WidenedSigned };

// Highway has no such operation, and the instruction is not in its targets. The weights are signed.
// So are the inputs on ARM, but on x86 they are unsigned.
#define KEEL_HAS_DOT_PRODUCTS ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64)
HWY_INLINE Floats add_dot_products(Floats sums, [[maybe_unused]] Floats inputs,
                                   [[maybe_unused]] Floats weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
#elif HWY_ARCH_ARM_A64
  asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(inputs.raw), "w"(weights.raw));
#elif KEEL_HAS_DOT_PRODUCTS
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(inputs.raw), "x"(weights.raw));
#endif
  return sums;
}

// Flipping them turns bytes of the other kind into the instruction's, and adds their own value.
HWY_INLINE Floats sign_bits_of_bytes() {
  return from_bits(hn::Set(kInts, static_cast<int32_t>(0x80808080U)));
}

constexpr hn::ScalableTag<int16_t> kShorts;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

// The even or the odd bytes.
template <bool kIsSigned>
HWY_INLINE Shorts widened(Floats bytes, int which) {
  const auto words =
      hn::BitCast(hn::ScalableTag<std::conditional_t<kIsSigned, int16_t, uint16_t>>(), bytes);
  return hn::BitCast(kShorts, hn::ShiftRight<8>(which == 0 ? hn::ShiftLeft<8>(words) : words));
}

// Highway 0.16, which Ubuntu 22.04 has, lacks this operation.
HWY_INLINE Floats add_pair_products(Floats sums, Shorts inputs, Shorts weights) {
#if HWY_ARCH_ARM_A64
  const Ints pairs(vpaddq_s32(vmull_s16(vget_low_s16(inputs.raw), vget_low_s16(weights.raw)),
                              vmull_high_s16(inputs.raw, weights.raw)));
#elif HWY_TARGET == HWY_AVX3
  const Ints pairs{_mm512_madd_epi16(inputs.raw, weights.raw)};
#elif HWY_TARGET == HWY_AVX2
  const Ints pairs{_mm256_madd_epi16(inputs.raw, weights.raw)};
#elif HWY_ARCH_X86
  const Ints pairs{_mm_madd_epi16(inputs.raw, weights.raw)};
#else
  Ints rest = hn::Zero(kInts);
  const Ints some = hn::ReorderWidenMulAccumulate(kInts, inputs, weights, hn::Zero(kInts), rest);
  const Ints pairs = hn::RearrangeToOddPlusEven(some, rest);
#endif
  return from_bits(bits_of(sums) + pairs);
}

// The sums of rows [first, first + kRows) of a tile.
template <Terms kTerms, int kRows, int kVectors>
class Sums {
 public:
  HWY_INLINE Sums(const ProductTile& tile, int64_t first)
      : tile_(tile), first_(first), last_lanes_(tile.columns - (kVectors - 1) * kLanes) {
    KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats start = tile.bias ? load(tile.bias, v) : splat(0);
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) sums_[r][v] = start;
    }
    if (tile.resumes) add(tile.out);
  }

  HWY_INLINE void multiply() {
    const float* b = tile_.b;
    const int64_t upcoming_step = tile_.upcoming_step;
    uintptr_t upcoming =
        tile_.upcoming + first_ / kTileRows * tile_.segments * tile_.depth * tile_.upcoming_step;
    const int64_t b_pitch = tile_.b_pitch;
    const int64_t a_stride = tile_.a_stride;
    const float* const* segment = tile_.a + first_;
    for (int64_t s = 0; s < tile_.segments; ++s) {
      const float* a[kRows];
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = segment[s * tile_.a_pitch + r];
      int64_t at = tile_.a_shift;
      for (int64_t left = tile_.depth; left > 0; --left, at += a_stride, b += b_pitch) {
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
        upcoming += upcoming_step;
        if constexpr (kTerms >= Terms::WidenedUnsigned) {
          add_widened_terms(a, at, b, 0);
          add_widened_terms(a, at, b, 1);
        } else {
          add_terms(a, at, b);
        }
      }
    }
  }

  HWY_INLINE void finish() {
    if (!kInBytes && tile_.residual) add(tile_.residual);
    if (!kInBytes && tile_.ramp.leaks) {
      const Floats slope = splat(tile_.ramp.slope);
      KEEL_UNROLLED for (auto& row : sums_) {
        KEEL_UNROLLED for (Floats& x : row) x = leaked(x, slope);
      }
    }
    if (!kInBytes && tile_.ramp.clamps) {
      const Floats low = splat(tile_.ramp.low);
      const Floats high = splat(tile_.ramp.high);
      KEEL_UNROLLED for (auto& row : sums_) {
        KEEL_UNROLLED for (Floats& x : row) x = at_most(at_least(x, low), high);
      }
    }
    float* const* rows = tile_.out + first_;
    const int64_t first_column = tile_.first_column;
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      float* out = rows[r] + first_column;
      KEEL_UNROLLED for (int v = 0; v < kVectors - 1; ++v) store_all(sums_[r][v], out + v * kLanes);
      store_first(sums_[r][kVectors - 1], out + (kVectors - 1) * kLanes, last_lanes_);
    }
  }

 private:
  static constexpr bool kInBytes = kTerms >= Terms::Bytes;

  static HWY_INLINE float word_at(const void* bytes) {
    float word = 0;
    std::memcpy(&word, bytes, sizeof(word));
    return word;
  }

  HWY_INLINE void add_terms(const float* const* a, int64_t at, const float* b) {
    Floats weights[kVectors];
    KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_all(b + v * kLanes);
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      Floats x = splat(kInBytes ? word_at(a[r] + at) : a[r][at]);
      if (kTerms == Terms::FlippedBytes) x = hn::Xor(x, sign_bits_of_bytes());
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums_[r][v] = kInBytes ? add_dot_products(sums_[r][v], x, weights[v])
                               : hn::MulAdd(x, weights[v], sums_[r][v]);
      }
    }
  }

  HWY_INLINE void add_widened_terms(const float* const* a, int64_t at, const float* b, int which) {
    // Loading again is cheaper than what keeping the bytes for their other half would spill.
    asm volatile("" : "+r"(at), "+r"(b));
    Shorts weights[kVectors];
    KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      weights[v] = widened<true>(load_all(b + v * kLanes), which);
    }
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Shorts x =
          widened < kTerms == Terms::WidenedSigned > (splat(word_at(a[r] + at)), which);
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums_[r][v] = add_pair_products(sums_[r][v], x, weights[v]);
      }
    }
  }

  HWY_INLINE Floats load(const float* row, int v) const {
    const float* from = row + v * kLanes;
    return v + 1 < kVectors ? load_all(from) : load_first(from, last_lanes_);
  }

  HWY_INLINE void add(const float* const* rows) {
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const float* row = rows[first_ + r] + tile_.first_column;
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        Floats& sum = sums_[r][v];
        sum = kInBytes ? from_bits(bits_of(sum) + bits_of(load(row, v))) : sum + load(row, v);
      }
    }
  }

  const ProductTile& tile_;
  int64_t first_;
  int64_t last_lanes_;
  Floats sums_[kRows][kVectors];
};

// Tiles of kRows from `row` on, while they fit. Gives the first row that is left.
template <Terms kTerms, int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_rows(const ProductTile& tile, int64_t row) {
  for (; row + kRows <= tile.rows; row += kRows) {
    Sums<kTerms, kRows, kVectors> sums(tile, row);
    sums.multiply();
    sums.finish();
  }
  return row;
}

template <Terms kTerms, int kVectors>
void multiply(const ProductTile& tile) {
  if constexpr (kVectors > 1)
    if (tile.columns <= (kVectors - 1) * kLanes) return multiply<kTerms, kVectors - 1>(tile);
  int64_t row = 0;
  // Fewer than eight sums would each wait for their last addition.
  if constexpr (kVectors == 1) row = multiply_rows<kTerms, 8, 1>(tile, row);
  if (row + kTileRows <= tile.rows) row = multiply_rows<kTerms, kTileRows, kVectors>(tile, row);
  if (row + 2 <= tile.rows) row = multiply_rows<kTerms, 2, kVectors>(tile, row);
  if (row < tile.rows) multiply_rows<kTerms, 1, kVectors>(tile, row);
}

// As multiply_rows.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_dense_rows(const DenseProduct& product, int64_t row) {
  const int64_t pitch = product.pitch;
  const int64_t a_pitch = product.a.row_stride;
  const int64_t a_stride = product.a.lane_stride;
  auto upcoming = reinterpret_cast<uintptr_t>(product.b) +
                  (product.prefetch_distance + row / kTileRows * product.depth * kLanes) * 4;
  for (; row + kRows <= product.rows; row += kRows) {
    float* out = product.out + row * pitch;
    Floats sums[kRows][kVectors];
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = product.resumes ? load_all(out + r * pitch + v * kLanes) : splat(0);
      }
    }
    const float* a = product.a.row<float>(row);
    const float* b = product.b;
    for (int64_t left = product.depth; left > 0; --left, a += a_stride, b += pitch) {
      Floats weights[kVectors];
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_all(b + v * kLanes);
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
      upcoming += sizeof(Floats);
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats x = splat(a[r * a_pitch]);
        KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
        }
      }
    }
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        store_all(sums[r][v], out + r * pitch + v * kLanes);
      }
    }
  }
  return row;
}

template <int kVectors>
void multiply_dense(const DenseProduct& product) {
  if constexpr (kVectors > 1)
    if (product.columns <= (kVectors - 1) * kLanes) return multiply_dense<kVectors - 1>(product);
  int64_t row = multiply_dense_rows<kTileRows, kVectors>(product, 0);
  if (row + 4 <= product.rows) row = multiply_dense_rows<4, kVectors>(product, row);
  if (row + 2 <= product.rows) row = multiply_dense_rows<2, kVectors>(product, row);
  if (row < product.rows) multiply_dense_rows<1, kVectors>(product, row);
}

// Only flipped bytes have an excess to start from.
template <bool kFlips>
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
      if (kFlips) excess = add_dot_products(excess, sign_bits_of_bytes(), words);
    }
    store_all(from_bits(hn::Neg(bits_of(excess))), flipped_start + column);
  }
}

constexpr ByteKernels kWideningKernels{DType::I8, multiply<Terms::WidenedUnsigned, kPanelVectors>,
                                       multiply<Terms::WidenedSigned, kPanelVectors>,
                                       interleave_bytes<false>};
#if KEEL_HAS_DOT_PRODUCTS
constexpr ByteKernels kDotProductKernels{
    HWY_ARCH_X86 ? DType::I8 : DType::U8, multiply<Terms::Bytes, kPanelVectors>,
    multiply<Terms::FlippedBytes, kPanelVectors>, interleave_bytes<true>};
#else
constexpr ByteKernels kDotProductKernels = kWideningKernels;
#endif
#undef KEEL_HAS_DOT_PRODUCTS

HWY_INLINE void scale_column(float* column, int64_t rows, int64_t pitch, Floats factor) {
  for (int64_t at = 0; at < rows * pitch; at += pitch)
    store_all(load_all(column + at) * factor, column + at);
}

void softmax(const SoftmaxStep& given) {
  const SoftmaxStep step = given;
  const int64_t end = step.score_rows * step.columns;
  for (int64_t column = 0; column < step.columns; column += kLanes) {
    float* scores = step.scores + column;
    const Floats old_top = load_all(step.tops + column);
    // A top that is never -infinity lets a block be masked off entirely.
    Floats top = at_least(old_top, splat(std::numeric_limits<float>::lowest()));
    for (int64_t at = 0; at < end; at += step.columns) top = at_least(top, load_all(scores + at));
    Floats total = splat(0);
    for (int64_t at = 0; at < end; at += step.columns) {
      const Floats weight = exp(load_all(scores + at) - top);
      total += weight;
      store_all(weight, scores + at);
    }
    Floats factor = exp(old_top - top);
    total = hn::MulAdd(load_all(step.totals + column), factor, total);
    store_all(top, step.tops + column);
    store_all(total, step.totals + column);
    if (step.is_last) {
      scale_column(scores, step.score_rows, step.columns, splat(1) / total);
      factor /= total;
    }
    scale_column(step.sums + column, step.sum_rows, step.columns, factor);
  }
}

constexpr MatrixKernels kMatrixKernels{.vector_lanes = kLanes,
                                       .panel_columns = kPanelVectors * kLanes,
                                       .multiply = multiply<Terms::Floats, kPanelVectors>,
                                       .multiply_dense = multiply_dense<kPanelVectors>,
                                       .softmax = softmax};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MatrixKernels& matrix_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMatrixKernels); }

ByteKernels byte_kernels(Isa isa) {
  return has_dot_products(isa) ? KEEL_VERSION_FOR(isa, kDotProductKernels)
                               : KEEL_VERSION_FOR(isa, kWideningKernels);
}

}  // namespace keel::core::cpu
#endif
