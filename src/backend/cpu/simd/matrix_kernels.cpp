#include <algorithm>
#include <limits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/matrix_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

// Sums stay in registers only if every loop over them is unrolled.
#define KEEL_UNROLLED _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

// The sums take three quarters of the registers, of which AVX-512 and NEON have 32.
constexpr int kPanelVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int kDepthwiseVectors = 2;

// The sums of rows [first, first + kRows) of a tile.
template <int kRows, int kVectors>
class Sums {
 public:
  HWY_INLINE Sums(const ProductTile& tile, int64_t first)
      : tile_(tile), first_(first), last_lanes_(tile.columns - (kVectors - 1) * kLanes) {
    KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats start = tile.bias ? load(tile.bias + tile.first_column, v) : splat(0);
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) sums_[r][v] = start;
    }
    if (tile.resumes) add(tile.out);
  }

  HWY_INLINE void multiply() {
    const float* b = tile_.b;
    uintptr_t upcoming = tile_.upcoming;
    const int64_t b_pitch = tile_.b_pitch;
    const int64_t a_stride = tile_.a_stride;
    const float* const* segment = tile_.a + first_;
    for (int64_t s = 0; s < tile_.segments; ++s) {
      const float* a[kRows];
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = segment[s * tile_.a_pitch + r];
      int64_t at = tile_.a_shift;
      for (int64_t left = tile_.depth; left > 0; --left, at += a_stride, b += b_pitch) {
        Floats weights[kVectors];
        KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_all(b + v * kLanes);
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
        upcoming += sizeof(Floats);
        KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
          const Floats x = splat(a[r][at]);
          KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums_[r][v] = hn::MulAdd(x, weights[v], sums_[r][v]);
          }
        }
      }
    }
  }

  HWY_INLINE void multiply_depthwise() {
    for (int64_t s = 0; s < tile_.segments; ++s) {
      const float* const* a = tile_.a + first_ + s * tile_.a_pitch;
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats weight = load_all(tile_.b + s * tile_.b_pitch + v * kLanes);
        KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
          sums_[r][v] = hn::MulAdd(load(a[r] + tile_.a_shift, v), weight, sums_[r][v]);
        }
      }
    }
  }

  HWY_INLINE void finish() {
    if (tile_.residual) add(tile_.residual);
    if (tile_.leaks) {
      const Floats slope = splat(tile_.slope);
      KEEL_UNROLLED for (auto& row : sums_) {
        KEEL_UNROLLED for (Floats& x : row) x = hn::IfThenElse(x < splat(0), x * slope, x);
      }
    }
    if (tile_.clamps) {
      const Floats low = splat(tile_.low);
      const Floats high = splat(tile_.high);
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
  HWY_INLINE Floats load(const float* row, int v) const {
    const float* from = row + v * kLanes;
    return v + 1 < kVectors ? load_all(from) : load_first(from, last_lanes_);
  }

  HWY_INLINE void add(const float* const* rows) {
    KEEL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const float* row = rows[first_ + r] + tile_.first_column;
      KEEL_UNROLLED for (int v = 0; v < kVectors; ++v) sums_[r][v] += load(row, v);
    }
  }

  const ProductTile& tile_;
  int64_t first_;
  int64_t last_lanes_;
  Floats sums_[kRows][kVectors];
};

template <bool kDepthwise, int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const ProductTile& tile, int64_t first) {
  Sums<kRows, kVectors> sums(tile, first);
  if constexpr (kDepthwise)
    sums.multiply_depthwise();
  else
    sums.multiply();
  sums.finish();
}

template <bool kDepthwise, int kVectors>
void multiply(const ProductTile& tile) {
  if constexpr (kVectors > 1)
    if (tile.columns <= (kVectors - 1) * kLanes) return multiply<kDepthwise, kVectors - 1>(tile);
  if (tile.rows == kTileRows) return multiply_rows<kDepthwise, kTileRows, kVectors>(tile, 0);
  int64_t row = 0;
  for (; row + 2 <= tile.rows; row += 2) multiply_rows<kDepthwise, 2, kVectors>(tile, row);
  if (row < tile.rows) multiply_rows<kDepthwise, 1, kVectors>(tile, row);
}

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
                                       .depthwise_columns = kDepthwiseVectors * kLanes,
                                       .multiply = multiply<false, kPanelVectors>,
                                       .multiply_depthwise = multiply<true, kDepthwiseVectors>,
                                       .softmax = softmax};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MatrixKernels& matrix_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMatrixKernels); }

}  // namespace keel::core::cpu
#endif
