// The register-blocked matrix product, for any kind of terms. Included once for each Highway
// target.
#if defined(KEEL_SIMD_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_PRODUCT_INL_H
#undef KEEL_SIMD_PRODUCT_INL_H
#else
#define KEEL_SIMD_PRODUCT_INL_H
#endif

#include <algorithm>

#include "backend/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// The sums take three quarters of the registers, of which AVX-512 and NEON have 32.
constexpr int kPanelVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
// With AVX2, four rows of three vectors also fit, and can spare a matrix a last panel of one.
constexpr int kWidestPanelVectors = HWY_TARGET == HWY_AVX2 ? 3 : kPanelVectors;

// A kind of terms says how a word of `a` is loaded, and how its products join the sums.
struct FloatTerms {
  static constexpr bool kAreFloats = true;
  static constexpr int kUnrolledSteps = 4;

  static HWY_INLINE Floats broadcast(const float* word) { return splat(*word); }
  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
    return add_in_place(sums, inputs, weights);
  }
};

// Sums of kRows by kVectors, in registers.
template <typename Terms, int kRows, int kVectors>
struct Tile {
  Floats sums[kRows][kVectors];

  // Calls visit(sum, row, vector).
  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v);
    }
  }

  // Takes `depth` terms from index `at` of each row of `a` on, and moves `b` and `upcoming` on.
  HWY_INLINE void accumulate(const float* const (&a)[kRows], int64_t at, int64_t a_stride,
                             int64_t depth, const float*& b, int64_t b_pitch, Prefetch& upcoming) {
    const auto step = [&]() KEEL_INLINED {
      Floats weights[kVectors];
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_all(b + v * kLanes);
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats x = Terms::broadcast(a[r] + at);
        KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Terms::add_products(sums[r][v], x, weights[v]);
        }
      }
      at += a_stride;
      b += b_pitch;
      // Otherwise the compiler keeps an address for each row and step, and runs out of registers.
      asm volatile("" : "+r"(at), "+r"(b));
    };
    constexpr int kSteps = Terms::kUnrolledSteps;
    // So that the prefetches can cover half as many bytes as are read of `b`.
    constexpr int kStepsPerPrefetch = std::clamp<int>(64 / (kVectors * kLanes), 1, kSteps);
    for (; depth >= kSteps; depth -= kSteps) {
      KEEL_UNROLLED for (int i = 0; i < kSteps; ++i) {
        if (i % kStepsPerPrefetch == 0) {
          __builtin_prefetch(reinterpret_cast<const void*>(upcoming.address), 0, 2);
          upcoming.address += kStepsPerPrefetch * upcoming.step;
        }
        step();
      }
    }
    if constexpr (kSteps > 1)
      for (; depth > 0; --depth) step();
  }
};

// The heights of tiles. Fewer than eight sums would each wait for their last addition.
constexpr int kShortRows = 4;
template <int kVectors>
constexpr int kTallRows = kVectors == 1              ? 8
                          : kVectors > kPanelVectors ? kShortRows
                                                     : kTileRows;

// Calls multiply(height, interval) to cover `rows` with tall tiles and then the fewest short ones.
// The last short tile may lack rows, and then repeats its last. A lone row has a tile of its own.
template <int kTall, typename Multiply>
HWY_INLINE void cover_rows(int64_t rows, const Multiply& multiply) {
  int64_t tall = rows / kTall * kTall;
  const auto wasted_after = [&](int64_t done) { return (done - rows) & (kShortRows - 1); };
  if (tall > 0 && wasted_after(tall - kTall) < wasted_after(tall)) tall -= kTall;
  const int64_t end = (rows - tall) % kShortRows == 1 ? rows - 1 : rows;
  if (tall > 0) multiply(std::integral_constant<int, kTall>(), Interval{0, tall});
  if (tall < end) multiply(std::integral_constant<int, kShortRows>(), Interval{tall, end});
  if (end < rows) multiply(std::integral_constant<int, 1>(), Interval{end, rows});
}

// Which of the rows that are left is row `r` of a tile.
template <int kRows>
HWY_INLINE int64_t row_of(int r, int64_t left) {
  return kRows == kShortRows && r > 1 ? std::min<int64_t>(r, left - 1) : r;
}

template <typename Terms, int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const ProductBlock& block, Interval rows) {
  int64_t last_lanes = block.columns - (kVectors - 1) * kLanes;
  const auto load = [&](const float* row, int v) KEEL_INLINED {
    return v + 1 < kVectors ? load_all(row + v * kLanes) : load_first(row + v * kLanes, last_lanes);
  };
  Prefetch upcoming = block.upcoming;
  upcoming.address +=
      rows.begin / kTileRows * block.panels * block.segments * block.depth * upcoming.step;
  for (int64_t first = rows.begin; first < rows.end; first += kRows) {
    const auto row = [&](int r) KEEL_INLINED { return row_of<kRows>(r, rows.end - first); };
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      const int64_t column = block.first_column + panel * block.columns;
      Tile<Terms, kRows, kVectors> tile;
      const auto add = [&](const float* const* from) KEEL_INLINED {
        tile.for_each([&](Floats& sum, int r, int v) KEEL_INLINED {
          const Floats x = load((from + first)[row(r)] + column, v);
          sum = Terms::kAreFloats ? sum + x : from_bits(bits_of(sum) + bits_of(x));
        });
      };

      static constexpr float kZeros[kVectors * kLanes] = {};
      const float* bias = block.bias ? block.bias + panel * block.columns : kZeros;
      Floats start[kVectors];
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) start[v] = load(bias, v);
      tile.for_each([&](Floats& sum, int, int v) KEEL_INLINED { sum = start[v]; });

      if (Terms::kAreFloats && block.residual) {
        KEEL_UNROLLED for (int r = 0; r < kRows; ++r)
            __builtin_prefetch((block.residual + first)[row(r)] + column);
      }
      const float* b = block.b + panel * block.panel_pitch;
      const float* const* segment = block.a + first;
      for (int64_t left = block.segments; left > 0; --left, segment += block.a_pitch) {
        const float* a[kRows];
        KEEL_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = segment[row(r)];
        const auto is_padding = [&](const float* input) { return input == block.padding; };
        if (HWY_UNLIKELY(is_padding(a[0])) &&
            std::ranges::all_of(segment + 1, segment + row(kRows - 1) + 1, is_padding)) {
          b += block.depth * block.b_pitch;
          continue;
        }
        tile.accumulate(a, block.a_shift, block.a_stride, block.depth, b, block.b_pitch, upcoming);
      }

      asm volatile("" : "+r"(last_lanes));  // So that its mask holds no register until now.
      if (block.resumes) add(block.out);
      if constexpr (Terms::kAreFloats) {
        if (block.residual) add(block.residual);
        apply_ramp(block.ramp, tile);
      }
      float* out[kRows];
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) out[r] = (block.out + first)[row(r)] + column;
      if (last_lanes == kLanes) {
        tile.for_each([&](Floats sum, int r, int v)
                          KEEL_INLINED { store_all(sum, out[r] + v * kLanes); });
      } else {
        tile.for_each([&](Floats sum, int r, int v) KEEL_INLINED {
          if (v + 1 < kVectors) return store_all(sum, out[r] + v * kLanes);
          store_first(sum, out[r] + v * kLanes, last_lanes);
        });
      }
    }
  }
}

template <typename Terms, int kVectors = kPanelVectors>
void multiply(const ProductBlock& block) {
  if constexpr (kVectors > 1)
    if (block.columns <= (kVectors - 1) * kLanes) return multiply<Terms, kVectors - 1>(block);
  cover_rows<kTallRows<kVectors>>(block.rows, [&](auto height, Interval rows) KEEL_INLINED {
    multiply_rows<Terms, decltype(height)::value, kVectors>(block, rows);
  });
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
