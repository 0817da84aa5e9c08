// Matrix products of bytes, which are multiplied four at a time. The weights are signed. So are the
// inputs on ARM, but on x86 they are unsigned.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/byte_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/dot_products-inl.h"
#include "backend/cpu/simd/packing-inl.h"
#include "backend/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kAllBytes;
constexpr int64_t kPackedWords = kEvenRows / 2 * kDeepestByteBlock;

HWY_INLINE Floats repeated(int byte) {
  return hn::BitCast(kFloats, hn::Set(kAllBytes, static_cast<uint8_t>(byte)));
}

#if HWY_ARCH_X86
// Without VNNI, each pair of products is summed in 16 bits, and saturates unless its two inputs sum
// to 256 or less. Few activations are that large. So the rows are cut down to what is safe, and
// what they lose is multiplied afterwards, a word at a time.
template <bool kHasFloor>
class Remainders {
 public:
  // Takes the floor off `count` words, in whole vectors.
  HWY_INLINE Remainders(float* words, int64_t count, int floor) {
    constexpr hn::ScalableTag<int16_t> kPairs;
    const auto floors = hn::BitCast(kAllBytes, repeated(floor));
    const auto low_bytes = hn::Set(kPairs, 0xFF);
    for (int64_t at = 0; at < count; at += kLanes) {
      const auto given = hn::BitCast(kAllBytes, load_all(words + at));
      const Ints below =
          kHasFloor ? hn::BitCast(kInts, hn::SaturatedSub(floors, given)) : hn::Zero(kInts);
      const auto pairs = hn::BitCast(kPairs, kHasFloor ? hn::SaturatedSub(given, floors) : given);
      const auto high = hn::AndNot(low_bytes, pairs);
      const auto sums = (pairs & low_bytes) + (hn::ShiftRight<8>(pairs) & low_bytes);
      const Ints excess = hn::BitCast(kInts, hn::IfThenElseZero(sums > hn::Set(kPairs, 256), high));
      store_all(from_bits(hn::BitCast(kInts, pairs) ^ excess), words + at);
      hn::StoreU(excess, kInts, excess_.data() + at);
      if (kHasFloor) hn::StoreU(below, kInts, below_.data() + at);
      uint8_t bits[8] = {};
      hn::StoreMaskBits(kInts, hn::Not((below | excess) == hn::Zero(kInts)), bits);
      if (at % 64 == 0) marks_[at / 64] = 0;
      marks_[at / 64] |= static_cast<uint64_t>(bits[0] | bits[1] << 8) << at % 64;
    }
  }

  // The words were those of the block's rows, one after another.
  HWY_INLINE void add_to(const ProductBlock& block) const {
    std::array<int32_t, kPackedWords + 1> places;
    int32_t* end = places.data();
    for (int64_t at = 0; at < block.rows * block.depth; at += 64)
      for (uint64_t bits = marks_[at / 64]; bits != 0; bits &= bits - 1)
        *end++ = static_cast<int32_t>(at + std::countr_zero(bits));
    *end = std::numeric_limits<int32_t>::max();
    int64_t row = 0;
    for (const int32_t *first = places.data(), *last = first; first < end; first = last) {
      while (*first >= (row + 1) * block.depth) ++row;
      while (*last < (row + 1) * block.depth) ++last;
      add_to_row(block, row, {first, last});
    }
  }

 private:
  // Takes four vectors of columns at a time. The last may be repeated.
  HWY_INLINE void add_to_row(const ProductBlock& block, int64_t row,
                             std::span<const int32_t> places) const {
    constexpr int kVectors = 4;
    for (int64_t panel = 0, column = 0; panel < block.panels;) {
      const float* b[kVectors];
      float* out[kVectors];
      Floats sums[kVectors];
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const bool repeats = v > 0 && panel >= block.panels;
        b[v] = repeats ? b[0] : block.b + panel * block.panel_pitch + column;
        out[v] =
            repeats ? out[0] : block.out[row] + block.first_column + panel * block.columns + column;
        sums[v] = load_all(out[v]);
        column = column + kLanes < block.columns ? column + kLanes : 0;
        panel += column == 0;
      }
      for (const int32_t at : places) {
        const int64_t offset = (at - row * block.depth) * block.b_pitch;
        KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          const auto add = [&](Floats sum, int32_t word) KEEL_INLINED {
            return PlainTerms::add_products(sum, from_bits(hn::Set(kInts, word)),
                                            load_all(b[v] + offset));
          };
          sums[v] = add(sums[v], excess_[at]);
          if (kHasFloor) sums[v] = from_bits(bits_of(sums[v]) - bits_of(add(splat(0), below_[at])));
        }
      }
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) store_all(sums[v], out[v]);
    }
  }

  std::array<int32_t, kPackedWords> excess_;
  std::array<int32_t, kHasFloor ? kPackedWords : 0> below_;
  std::array<uint64_t, kPackedWords / 64> marks_;  // A bit for each word that has either.
};

template <bool kHasFloor>
HWY_NOINLINE void multiply_without_saturating(const ProductBlock& block, float* words) {
  const Remainders<kHasFloor> remainders(words, block.rows * block.depth, block.shift.floor);
  multiply<PlainTerms>(block);
  remainders.add_to(block);
}
#endif

HWY_INLINE void copy_flipped(const ProductBlock& block, Interval rows, float* to) {
  const Floats flips = repeated(block.shift.flip);
  const auto apart = [&](const float* a, const float* b) {
    return reinterpret_cast<uintptr_t>(b) - reinterpret_cast<uintptr_t>(a) !=
           block.depth * sizeof *a;
  };
  const float* const* end = block.a + rows.end;
  if (block.segments == 1 && std::adjacent_find(block.a + rows.begin, end, apart) == end)
    return copy_words(block.a[rows.begin] + block.a_shift, rows.size() * block.depth, to, flips);
  for (int64_t row = rows.begin; row < rows.end; ++row, to += block.segments * block.depth)
    join_segments(block, row, to, flips);
}

// Copies and shifts a few rows of `a` at a time, which then serve all the panels.
template <typename Terms>
HWY_NOINLINE void multiply_shifted(const ProductBlock& block) {
  alignas(64) float words[kPackedWords + kLanes];
  std::array<const float*, 2 * kEvenRows> rows;
  ProductBlock part = block;
  part.a = rows.data();
  part.a_shift = 0;
  part.segments = 1;
  part.depth = block.segments * block.depth;
  const int64_t most_rows =
      std::min<int64_t>(rows.size(), kPackedWords / part.depth / kTileRows / 2 * kTileRows * 2);
  for (int64_t r = 0; r < std::min(most_rows, block.rows); ++r) rows[r] = words + r * part.depth;
  for (int64_t first = 0; first < block.rows; first += part.rows, part.out += part.rows) {
    part.rows = std::min(most_rows, block.rows - first);
    part.upcoming = block.upcoming.after(first, part.depth);
    copy_flipped(block, {first, first + part.rows}, words);
    // The last vector is filled with bytes that leave no remainder.
    store_all(repeated(block.shift.floor), words + part.rows * part.depth);
#if HWY_ARCH_X86
    if constexpr (Terms::kSaturate) {
      block.shift.floor != 0 ? multiply_without_saturating<true>(part, words)
                             : multiply_without_saturating<false>(part, words);
      continue;
    }
#endif
    multiply<Terms>(part);
  }
}

template <typename Terms>
void multiply_bytes(const ProductBlock& block) {
  Terms::kSaturate || block.shift.flip != 0 ? multiply_shifted<Terms>(block)
                                            : multiply<Terms>(block);
}

template <typename Terms>
void interleave(float* to, const void* from, int64_t depth, int64_t width, int factor,
                float* bias) {
  const auto* bytes = static_cast<const uint8_t*>(from);
  for (int64_t k = 0; k < depth; ++k)
    for (int64_t column = 0; column < width; column += kLanes)
      store_all(interleaved(bytes + 4 * k * width + column, width), to + k * width + column);
  for (int64_t column = 0; factor != 0 && column < width; column += kLanes) {
    Floats sums = splat(0);
    for (int64_t k = 0; k < depth; ++k)
      sums = Terms::add_products(sums, repeated(1), load_all(to + k * width + column));
    store_all(from_bits(bits_of(sums) * hn::Set(kInts, factor)), bias + column);
  }
}

template <typename Terms>
constexpr ByteKernels kKernelsOf{HWY_ARCH_X86 ? DType::U8 : DType::I8, Terms::kSaturate,
                                 multiply_bytes<Terms>, interleave<Terms>};
constexpr ByteKernels kPlainKernels = kKernelsOf<PlainTerms>;
constexpr ByteKernels kDotProductKernels = kKernelsOf<DotProductTerms>;

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

ByteKernels byte_kernels(Isa isa) {
  return has_dot_products(isa) ? KEEL_VERSION_FOR(isa, kDotProductKernels)
                               : KEEL_VERSION_FOR(isa, kPlainKernels);
}

}  // namespace keel::core::cpu
#endif
