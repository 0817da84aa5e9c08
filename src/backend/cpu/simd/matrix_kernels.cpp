// Matrix products of float32.
#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/matrix_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_dense_rows(const DenseProduct& product, Interval rows) {
  for (int64_t which = 0; which < product.count; ++which) {
    Prefetch upcoming =
        product.upcoming.moved_by(which * product.b_step).after(rows.begin, product.depth);
    for (int64_t first = rows.begin; first < rows.end; first += kRows) {
      const auto row = [&](int r) KEEL_INLINED { return row_of<kRows>(r, rows.end - first); };
      Tile<FloatTerms, kRows, kVectors> tile;
      tile.for_each([](Floats& sum, int, int) KEEL_INLINED { sum = splat(0); });
      const float* a[kRows];
      const float* corner = product.a.row<float>(first) + which * product.a_step;
      KEEL_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = corner + row(r) * product.a.row_stride;
      const float* b = product.b + which * product.b_step;
      tile.accumulate(a, 0, product.a.lane_stride, product.depth, b, product.b_pitch, upcoming);

      const int64_t pitch = product.out_pitch;
      float* out = product.out + which * product.out_step + first * pitch;
      const auto at = [&](int r, int v) KEEL_INLINED { return out + row(r) * pitch + v * kLanes; };
      if (product.resumes)
        tile.for_each([&](Floats& sum, int r, int v) KEEL_INLINED { sum += load_all(at(r, v)); });
      tile.for_each([&](Floats sum, int r, int v) KEEL_INLINED { store_all(sum, at(r, v)); });
    }
  }
}

template <int kVectors>
void multiply_dense(const DenseProduct& product) {
  if constexpr (kVectors > 1)
    if (product.columns <= (kVectors - 1) * kLanes) return multiply_dense<kVectors - 1>(product);
  // Blocks of kTileRows are common here, and would not fill a taller tile.
  cover_rows<std::min<int>(kTallRows<FloatTerms, kVectors>, kTileRows)>(
      product.rows, [&](auto height, Interval rows) KEEL_INLINED {
        multiply_dense_rows<decltype(height)::value, kVectors>(product, rows);
      });
}

constexpr MatrixKernels kMatrixKernels{.vector_lanes = kLanes,
                                       .panel_columns = kPanelVectors * kLanes,
                                       .widest_panel_columns = kWidestPanelVectors * kLanes,
                                       .multiply = multiply<FloatTerms, kWidestPanelVectors>,
                                       .multiply_dense = multiply_dense<kWidestPanelVectors>};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MatrixKernels& matrix_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMatrixKernels); }

}  // namespace keel::core::cpu
#endif
