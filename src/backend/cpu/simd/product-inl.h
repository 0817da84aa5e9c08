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
  static constexpr bool kFitTallTiles = true;
  static constexpr int kUnrolledSteps = kAddsInPlace ? 4 : 1;

  static HWY_INLINE Floats broadcast(const float* word) { return splat(*word); }
  static HWY_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
    return add_in_place(sums, inputs, weights);
  }
};

// Sums of kRows by kVectors, in registers.
template <typename Terms, int kRows, int kVectors>
struct Tile {
  Floats sums[kRows][kVectors];

  HWY_INLINE Tile() {}  // NOLINT(modernize-use-equals-default): that would lack the target.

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
    // One prefetch for every four lines of `b` is enough for Prefetch::step_for.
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
template <typename Terms, int kVectors>
constexpr int kTallRows = kVectors == 1                                       ? 8
                          : kVectors > kPanelVectors || !Terms::kFitTallTiles ? kShortRows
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

// A tile of a ProductBlock. place(r) says where each of its rows of sums lies in the result.
struct Place {
  int64_t row;
  int64_t panel;
};

template <typename Terms, int kRows, int kVectors, typename Placer>
class PlacedTile : public Tile<Terms, kRows, kVectors> {
 public:
  HWY_INLINE PlacedTile(const ProductBlock& block, const Placer& place)
      : block_(block), place_(place), last_lanes_(block.columns - (kVectors - 1) * kLanes) {
    this->for_each([](Floats& sum, int, int) KEEL_INLINED { sum = splat(0); });
    if (!Terms::kAreFloats || !block.residual) return;
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) __builtin_prefetch(in(block.residual, r));
  }

  HWY_INLINE void finish() {
    asm volatile("" : "+r"(last_lanes_));  // So that its mask holds no register until now.
    if (block_.resumes) add(block_.out);
    if (block_.bias) {
      this->for_each([&](Floats& sum, int r, int v) KEEL_INLINED {
        sum = plus(sum, load(block_.bias + place_(r).panel * block_.columns, v));
      });
    }
    if constexpr (Terms::kAreFloats) {
      if (block_.residual) add(block_.residual);
      apply_ramp(block_.ramp, *this);
    }
    float* out[kRows];
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) out[r] = in(block_.out, r);
    const auto store = [&](int64_t last_lanes) KEEL_INLINED {
      this->for_each([&](Floats sum, int r, int v) KEEL_INLINED {
        store_first(sum, out[r] + v * kLanes, v + 1 < kVectors ? kLanes : last_lanes);
      });
    };
    // The usual case has a copy of its own, with no tests.
    last_lanes_ == kLanes ? store(kLanes) : store(last_lanes_);
  }

 private:
  template <typename T>
  HWY_INLINE T* in(T* const* rows, int r) const {
    const Place place = place_(r);
    return rows[place.row] + (block_.first_column + place.panel * block_.columns);
  }

  HWY_INLINE Floats load(const float* row, int v) const {
    const float* from = row + v * kLanes;
    return v + 1 < kVectors ? load_all(from) : load_first(from, last_lanes_);
  }

  static HWY_INLINE Floats plus(Floats sum, Floats x) {
    return Terms::kAreFloats ? sum + x : from_bits(bits_of(sum) + bits_of(x));
  }

  HWY_INLINE void add(const float* const* rows) {
    this->for_each([&](Floats& sum, int r, int v)
                       KEEL_INLINED { sum = plus(sum, load(in(rows, r), v)); });
  }

  const ProductBlock& block_;
  const Placer& place_;
  int64_t last_lanes_;
};

template <typename Terms, int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const ProductBlock& block, Interval rows) {
  for (int64_t first = rows.begin; first < rows.end; first += kRows) {
    const auto row = [&](int r) KEEL_INLINED { return row_of<kRows>(r, rows.end - first); };
    const Prefetch first_upcoming = block.upcoming.after(first, block.segments * block.depth);
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      const auto place = [&](int r) KEEL_INLINED { return Place{first + row(r), panel}; };
      PlacedTile<Terms, kRows, kVectors, decltype(place)> tile(block, place);
      const float* b = block.b + panel * block.panel_pitch;
      Prefetch upcoming = first_upcoming.moved_by(panel * block.upcoming_pitch);
      const float* const* segment = block.a + first;
      for (int64_t left = block.segments; left > 0; --left, segment += block.a_pitch) {
        const float* a[kRows];
        KEEL_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = segment[row(r)];
        const auto is_padding = [&](const float* input) { return input == block.padding; };
        if (HWY_UNLIKELY(is_padding(a[0])) &&
            std::all_of(segment + 1, segment + row(kRows - 1) + 1, is_padding))
          b += block.depth * block.b_pitch;
        else
          tile.accumulate(a, block.a_shift, block.a_stride, block.depth, b, block.b_pitch,
                          upcoming);
      }
      tile.finish();
    }
  }
}

// One row has enough sums only in several panels. The last tile may repeat its last.
template <typename Terms, int kVectors>
HWY_NOINLINE void multiply_lone_row(const ProductBlock& block, int64_t row) {
  constexpr int kPanels = kVectors > 2 ? 2 : 4;
  for (int64_t first = 0; first < block.panels; first += kPanels) {
    const auto place = [&](int r) KEEL_INLINED {
      return Place{row, std::min(first + r, block.panels - 1)};
    };
    PlacedTile<Terms, kPanels, kVectors, decltype(place)> tile(block, place);
    const float* b[kPanels];
    KEEL_UNROLLED for (int r = 0; r < kPanels; ++r) b[r] =
        block.b + place(r).panel * block.panel_pitch;
    for (int64_t segment = 0, at = 0; segment < block.segments; ++segment) {
      const float* a = block.a[segment * block.a_pitch + row] + block.a_shift;
      for (int64_t k = 0; k < block.depth; ++k, at += block.b_pitch) {
        const Floats x = Terms::broadcast(a + k * block.a_stride);
        tile.for_each([&](Floats& sum, int r, int v) KEEL_INLINED {
          sum = Terms::add_products(sum, x, load_all(b[r] + at + v * kLanes));
        });
      }
    }
    tile.finish();
  }
}

template <typename Terms, int kVectors = kPanelVectors>
void multiply(const ProductBlock& block) {
  if constexpr (kVectors > 1)
    if (block.columns <= (kVectors - 1) * kLanes) return multiply<Terms, kVectors - 1>(block);
  cover_rows<kTallRows<Terms, kVectors>>(
      block.rows, [&]<int kRows>(std::integral_constant<int, kRows>, Interval rows) KEEL_INLINED {
        if constexpr (kRows == 1)
          multiply_lone_row<Terms, kVectors>(block, rows.begin);
        else
          multiply_rows<Terms, kRows, kVectors>(block, rows);
      });
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
