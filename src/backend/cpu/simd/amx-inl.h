// The AMX kernels, for any `Tiles` that has the instructions, so that tests can emulate those.
// Included once for each Highway target.
#if defined(KEEL_SIMD_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_AMX_INL_H
#undef KEEL_SIMD_AMX_INL_H
#else
#define KEEL_SIMD_AMX_INL_H
#endif

#include <type_traits>

#include "backend/cpu/simd/amx_kernels.h"
#include "backend/cpu/simd/epilogue-inl.h"
#include "backend/cpu/simd/packing-inl.h"
#include "base/checked.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// Packed operands are strips of 16 rows or columns. A strip has the tiles of each step in turn.
// A format writes a vector of each tile of a step, from a row of `a` or from some columns of `b`.
template <typename Byte>
struct ByteFormat {
  using Element = Byte;
  static constexpr int64_t kStepDepth = kAmxSide;
  static constexpr int64_t kParts = 1;

  static HWY_INLINE void pack_row(const float* row, float* to) { store_all(load_all(row), to); }
  static HWY_INLINE void pack_columns(const float* words, int64_t column, int64_t width,
                                      int64_t depth_left, float* to) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(words) + column;
    store_all(depth_left > 0 ? interleaved(bytes, width) : splat(0), to);
  }
};

// A word pairs terms that are 16 apart in both operands, which takes no shuffle.
template <int kCount>
struct FloatFormat {
  using Element = float;
  static constexpr int64_t kStepDepth = 2 * kAmxSide;
  static constexpr int64_t kParts = kCount;

  static HWY_INLINE void pack_row(const float* row, float* to) {
    split(load_all(row), load_all(row + kAmxSide), to);
  }
  static HWY_INLINE void pack_columns(const float* row, int64_t column, int64_t width,
                                      int64_t depth_left, float* to) {
    split(depth_left > 0 ? load_all(row + column) : splat(0),
          depth_left > kAmxSide ? load_all(row + kAmxSide * width + column) : splat(0), to);
  }

 private:
  // Rounds to eight bits, by Veltkamp's method, which is a unit off just below a power of two. The
  // result is not finite for a number over 5e33.
  static HWY_INLINE Floats leading_bits(Floats x) {
    const Floats scaled = x * splat(0x1p16F + 1);
    return hn::NegMulAdd(x, splat(0x1p16F), scaled);
  }

  static HWY_INLINE void split(Floats low, Floats high, float* to) {
    KEEL_UNROLLED for (int part = 0; part < kCount; ++part) {
      // Only eight bits are left for a third part.
      const Floats x = part == 2 ? low : leading_bits(low);
      const Floats y = part == 2 ? high : leading_bits(high);
      const auto x_half = hn::ShiftRight<16>(hn::BitCast(hn::ScalableTag<uint32_t>(), x));
      const Ints y_half = bits_of(y) & hn::Set(kInts, -0x10000);
      store_all(from_bits(hn::BitCast(kInts, x_half) | y_half), to + part * kAmxTileWords);
      low -= x;
      high -= y;
    }
  }
};

template <typename Tiles, typename Format>
class AmxProduct {
 public:
  static constexpr AmxMultiplier multiplier() {
    // Short layers gain nothing from splitting floats.
    return {Format::kStepDepth, Format::kParts, pack_weights, multiply,
            Format::kParts > 1 ? 4e5 : 0};
  }

 private:
  using Element = Format::Element;
  static constexpr bool kIsFloat = std::is_same_v<Element, float>;
  static constexpr int64_t kStepWords = Format::kParts * kAmxTileWords;
  static constexpr int64_t kBlockVectors = kAmxBlock / kLanes;

  static void pack_weights(float* to, const AmxWeights& weights) {
    const int64_t steps = ceil_div(weights.depth, Format::kStepDepth);
    const int64_t width = weights.panel_width;
    for (int64_t first = weights.columns.begin / width * width; first < weights.columns.end;
         first += width) {
      const float* panel = weights.first_panel + first / width * weights.panel_pitch;
      const int64_t begin = std::max(first, weights.columns.begin);
      const int64_t end = std::min(first + width, weights.columns.end);
      for (int64_t step = 0; step < steps; ++step) {
        for (int64_t column = begin; column < end; column += kLanes) {
          const int64_t place = column - weights.columns.begin;
          float* tile = to + (place / kAmxSide * steps + step) * kStepWords + place % kAmxSide;
          for (int64_t row = 0, k = step * Format::kStepDepth; row < kAmxSide; ++row, ++k)
            Format::pack_columns(panel + k * width, column - first, width, weights.depth - k,
                                 tile + row * kAmxSide);
        }
      }
    }
  }

  static HWY_INLINE void pack_rows(const ProductBlock& block, int64_t steps, float* to) {
    alignas(64) float joined[kMostAmxSteps * Format::kStepDepth + kLanes];
    const int64_t depth = steps * Format::kStepDepth;
    const bool has_whole_steps = block.depth % Format::kStepDepth == 0;
    if (!has_whole_steps) std::fill_n(joined + depth - Format::kStepDepth, Format::kStepDepth, 0.F);
    for (int64_t row = 0; row < block.rows; ++row) {
      float* next = to + row / kAmxSide * steps * kStepWords + row % kAmxSide * kAmxSide;
      const auto pack = [&](const float* from, int64_t count) KEEL_INLINED {
        for (int64_t k = 0; k < count; k += Format::kStepDepth, next += kStepWords)
          for (int64_t lane = 0; lane < kAmxSide; lane += kLanes)
            Format::pack_row(from + k + lane, next + lane);
      };
      if (has_whole_steps) {
        for (int64_t segment = 0; segment < block.segments; ++segment)
          pack(block.a[segment * block.a_pitch + row] + block.a_shift, block.depth);
      } else {
        join_segments(block, row, joined, splat(0));
        pack(joined, depth);
      }
    }
  }

  // Tiles 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 columns.
  template <bool kIsTall, bool kIsWide>
  struct Block {
    Tiles tiles;
    int64_t strip;  // In words.

    // Calls visit(tile, row, column) for each tile of sums.
    template <typename Visit>
    static HWY_INLINE void for_each(const Visit& visit) {
      visit(std::integral_constant<int, 0>(), 0, 0);
      if (kIsWide) visit(std::integral_constant<int, 1>(), 0, kAmxSide);
      if (kIsTall) visit(std::integral_constant<int, 2>(), kAmxSide, 0);
      if (kIsTall && kIsWide) visit(std::integral_constant<int, 3>(), kAmxSide, kAmxSide);
    }

    // Multiplies one part of each operand, or with kSame the one that is loaded already. Tiles are
    // not renamed, so those that were loaded last are used last.
    static constexpr int kSame = -1;
    template <int kRowPart, int kColumnPart>
    HWY_INLINE void add(const float* a, const float* b) {
      if constexpr (kRowPart != kSame) load<4>(a + kRowPart * kAmxTileWords);
      if constexpr (kColumnPart != kSame) load<6>(b + kColumnPart * kAmxTileWords);
      tiles.template multiply<Element, 0, 4, 6>();
      if constexpr (kIsTall && kRowPart == kSame) tiles.template multiply<Element, 2, 5, 6>();
      if constexpr (kIsWide) {
        if constexpr (kColumnPart != kSame) load<7>(b + strip + kColumnPart * kAmxTileWords);
        tiles.template multiply<Element, 1, 4, 7>();
      }
      if constexpr (kIsTall && kRowPart != kSame) {
        load<5>(a + strip + kRowPart * kAmxTileWords);
        tiles.template multiply<Element, 2, 5, 6>();
      }
      if constexpr (kIsTall && kIsWide) tiles.template multiply<Element, 3, 5, 7>();
    }

    template <int kTile>
    HWY_INLINE void load(const float* from) {
      tiles.template load<kTile>(from, kAmxSide);
    }
  };

  template <bool kIsTall, bool kIsWide>
  static HWY_INLINE void multiply_block(const AmxBlock& given, int64_t steps, int64_t column,
                                        float* sums, int64_t pitch) {
    using Sums = Block<kIsTall, kIsWide>;
    constexpr int kSame = Sums::kSame;
    Sums block{{}, steps * kStepWords};
    Sums::for_each([&](auto tile, int64_t y, int64_t x) KEEL_INLINED {
      if (!kIsFloat && given.product.resumes)
        block.tiles.template load<tile()>(sums + y * pitch + x, pitch);
      else
        block.tiles.template zero<tile()>();
    });
    const float* a = given.packed_rows;
    const float* b = given.product.b + column / kAmxSide * block.strip;
    for (int64_t step = 0; step < steps; ++step, a += kStepWords, b += kStepWords) {
      for (Upcoming& each : given.upcoming) each.fetch_share();
      if constexpr (Format::kParts == 1) {
        block.template add<0, 0>(a, b);
      } else {
        block.template add<2, 0>(a, b);
        block.template add<1, kSame>(a, b);
        block.template add<0, kSame>(a, b);
        block.template add<kSame, 2>(a, b);
        block.template add<kSame, 1>(a, b);
        block.template add<1, kSame>(a, b);
      }
    }
    Sums::for_each([&](auto tile, int64_t y, int64_t x) KEEL_INLINED {
      block.tiles.template store<tile()>(sums + y * pitch + x, pitch);
    });
  }

  struct Row {
    Floats sums[kBlockVectors];

    HWY_INLINE Row() {}  // NOLINT(modernize-use-equals-default): that would lack the target.
    template <typename Visit>
    HWY_INLINE void for_each(const Visit& visit) {
      KEEL_UNROLLED for (int64_t v = 0; v < kBlockVectors; ++v) visit(sums[v], v * kLanes);
    }
  };

  // Applies the epilogue to a block of floats. Gives lanes that are 0 if its sums were finite.
  static HWY_INLINE Floats finish(const ProductBlock& given, int64_t column, const float* sums) {
    const ProductBlock block = given;
    const auto lanes_from = [&](int64_t at) {
      return std::clamp<int64_t>(block.columns - column - at, 0, kLanes);
    };
    Row bias;
    bias.for_each([&](Floats& x, int64_t at) KEEL_INLINED {
      x = block.bias ? load_first(block.bias + column + at, lanes_from(at)) : splat(0);
    });
    Floats flaws = splat(0);
    for (int64_t r = 0; r < block.rows; ++r, sums += kAmxBlock) {
      Row row;
      const auto add = [&](const float* from) KEEL_INLINED {
        row.for_each([&](Floats& x, int64_t at)
                         KEEL_INLINED { x += load_first(from + at, lanes_from(at)); });
      };
      row.for_each([&](Floats& x, int64_t at) KEEL_INLINED {
        x = load_first(sums + at, lanes_from(at));
        flaws = hn::Or(flaws, x - x);
      });
      float* out = block.out[r] + block.first_column + column;
      if (block.resumes) add(out);
      row.for_each([&](Floats& x, int64_t at) KEEL_INLINED { x += bias.sums[at / kLanes]; });
      if (block.residual) add(block.residual[r] + block.first_column + column);
      apply_ramp(block.ramp, row);
      row.for_each([&](Floats x, int64_t at)
                       KEEL_INLINED { store_first(x, out + at, lanes_from(at)); });
    }
    return flaws;
  }

  // Those of the block that `finish` will read or write.
  static HWY_INLINE void prefetch_results(const ProductBlock& block, int64_t column) {
    const int64_t first = block.first_column + column;
    for (int64_t row = 0; row < block.rows; ++row) {
      for (const int64_t at : {first, first + kAmxSide}) {
        __builtin_prefetch(block.out[row] + at, 0, 2);
        if (block.residual) __builtin_prefetch(block.residual[row] + at, 0, 2);
      }
    }
  }

  static bool multiply(const AmxBlock& given) {
    const ProductBlock& block = given.product;
    const int64_t steps = ceil_div(block.segments * block.depth, Format::kStepDepth);
    pack_rows(block, steps, given.packed_rows);
    alignas(64) float own_sums[kAmxBlock * kAmxBlock];
    const int64_t pitch = kIsFloat ? kAmxBlock : given.sums_pitch;
    Floats flaws = splat(0);
    for (int64_t column = 0; column < block.columns; column += kAmxBlock) {
      float* sums = kIsFloat ? own_sums : given.sums + column;
      if (kIsFloat) prefetch_results(block, column);
      const bool is_wide = block.columns - column > kAmxSide;
      if (block.rows > kAmxSide)
        is_wide ? multiply_block<true, true>(given, steps, column, sums, pitch)
                : multiply_block<true, false>(given, steps, column, sums, pitch);
      else
        is_wide ? multiply_block<false, true>(given, steps, column, sums, pitch)
                : multiply_block<false, false>(given, steps, column, sums, pitch);
      if (kIsFloat) flaws = hn::Or(flaws, finish(block, column, sums));
    }
    return hn::AllTrue(kFloats, flaws == splat(0));
  }
};

template <typename Tiles>
constexpr AmxKernels kAmxKernelsOn{Tiles::configure,
                                   Tiles::release,
                                   AmxProduct<Tiles, ByteFormat<uint8_t>>::multiplier(),
                                   AmxProduct<Tiles, ByteFormat<int8_t>>::multiplier(),
                                   AmxProduct<Tiles, FloatFormat<1>>::multiplier(),
                                   AmxProduct<Tiles, FloatFormat<3>>::multiplier()};

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
