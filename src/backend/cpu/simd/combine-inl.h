// Sums, minima and maxima along either axis of a block, or over windows.
// Included once for each Highway target.
#if defined(KEEL_SIMD_COMBINE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_COMBINE_INL_H
#undef KEEL_SIMD_COMBINE_INL_H
#else
#define KEEL_SIMD_COMBINE_INL_H
#endif

#include <algorithm>
#include <limits>

#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// With kSquares, the terms of a sum are squared distances from a centre.
template <Op kOp, bool kSquares = false>
class Combiner {
 public:
  static void each_row(const CombineCall& given) {
    const CombineCall call = given;
    const int64_t left = call.lanes % kLanes;
    for (int64_t row = 0; row < call.rows; ++row) {
      const auto* x = call.in.row<const float>(row);
      const Floats centre = splat(kSquares ? *call.centres.row<float>(row) : 0);
      Floats total = of_vectors(x, kLanes, call.lanes / kLanes, centre);
      if (left > 0)
        total = hn::IfThenElse(hn::FirstN(kFloats, left),
                               with(total, load_first(x + call.lanes - left, left), centre), total);
      call.out[row] = of_lanes(total);
    }
  }

  static void each_lane(const CombineCall& given) {
    const CombineCall call = given;
    for (int64_t lane = 0; lane < call.lanes; lane += kLanes) {
      const int64_t count = std::min(call.lanes - lane, kLanes);
      const auto* x = call.in.row<const float>(0) + lane;
      const auto* centres = call.centres.row<const float>(0);
      Floats centre = splat(0);
      if (kSquares)
        centre =
            call.centres.lane_stride == 0 ? splat(*centres) : load_first(centres + lane, count);
      Floats total = identity();
      if (count == kLanes)
        total = of_vectors(x, call.in.row_stride, call.rows, centre);
      else
        for (int64_t row = 0; row < call.rows; ++row)
          total = with(total, load_first(x + row * call.in.row_stride, count), centre);
      store_first(total, call.out + lane, count);
    }
  }

  static void each_window(const WindowCall& given) {
    const WindowCall call = given;
    for (int64_t row = 0; row < call.rows; ++row) {
      const auto* x = call.in.row<const float>(row);
      auto* out = call.out.row<float>(row);
      if (call.lanes >= 4 * kLanes) {
        of_windows<4>(x, call.offsets, call.lanes, out);
      } else if (call.lanes >= 2 * kLanes) {
        of_windows<2>(x, call.offsets, call.lanes, out);
      } else {
        for (int64_t lane = 0; lane < call.lanes; lane += kLanes) {
          const int64_t count = std::min(call.lanes - lane, kLanes);
          Floats total = identity();
          for (const int64_t offset : call.offsets)
            total = of_two(total, load_first(x + lane + offset, count));
          store_first(total, out + lane, count);
        }
      }
    }
  }

 private:
  // For kCount vectors or more. The last ones overlap those before.
  template <int kCount>
  static HWY_INLINE void of_windows(const float* x, std::span<const int64_t> offsets, int64_t lanes,
                                    float* out) {
    for (int64_t next = 0; next < lanes; next += kCount * kLanes) {
      const int64_t lane = std::min(next, lanes - kCount * kLanes);
      Floats totals[kCount];
      KEEL_UNROLLED for (int i = 0; i < kCount; ++i) totals[i] =
          load_all(x + lane + offsets[0] + i * kLanes);
      for (const int64_t offset : offsets.subspan(1)) {
        KEEL_UNROLLED for (int i = 0; i < kCount; ++i) totals[i] =
            of_two(totals[i], load_all(x + lane + offset + i * kLanes));
      }
      KEEL_UNROLLED for (int i = 0; i < kCount; ++i) store_all(totals[i], out + lane + i * kLanes);
    }
  }

  static HWY_INLINE Floats identity() {
    return splat(kOp == Op::Add ? 0 : kOp == Op::Min ? kInfinity : -kInfinity);
  }

  static HWY_INLINE Floats of_two(Floats a, Floats b) {
    return kOp == Op::Add ? a + b : kOp == Op::Min ? lesser(a, b) : greater(a, b);
  }

  static HWY_INLINE Floats with(Floats total, Floats x, Floats centre) {
    return kSquares ? hn::MulAdd(x - centre, x - centre, total) : of_two(total, x);
  }

  // Four chains hide the latency of each other's steps.
  static HWY_INLINE Floats of_vectors(const float* x, int64_t step, int64_t count, Floats centre) {
    constexpr int kChains = 4;
    Floats total = identity();
    if (count >= kChains) {
      Floats chains[kChains] = {total, total, total, total};
      for (; count >= kChains; count -= kChains, x += kChains * step) {
        KEEL_UNROLLED for (int i = 0; i < kChains; ++i) chains[i] =
            with(chains[i], load_all(x + i * step), centre);
      }
      total = of_two(of_two(chains[0], chains[1]), of_two(chains[2], chains[3]));
    }
    for (; count > 0; --count, x += step) total = with(total, load_all(x), centre);
    return total;
  }

  static HWY_INLINE float of_lanes(Floats x) {
    if constexpr (kOp == Op::Add) return hn::GetLane(hn::SumOfLanes(kFloats, x));
    if (!hn::AllTrue(kFloats, x == x)) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kOp == Op::Max ? hn::MaxOfLanes(kFloats, x) : hn::MinOfLanes(kFloats, x));
  }
};

inline void combine_lanes(const CombineCall& call) {
  if (call.centres.data) return Combiner<Op::Add, true>::each_row(call);
  if (call.op == Op::Add) return Combiner<Op::Add>::each_row(call);
  (call.op == Op::Max ? Combiner<Op::Max>::each_row : Combiner<Op::Min>::each_row)(call);
}

inline void combine_rows(const CombineCall& call) {
  if (call.centres.data) return Combiner<Op::Add, true>::each_lane(call);
  if (call.op == Op::Add) return Combiner<Op::Add>::each_lane(call);
  (call.op == Op::Max ? Combiner<Op::Max>::each_lane : Combiner<Op::Min>::each_lane)(call);
}

inline void combine_windows(const WindowCall& call) {
  if (call.op == Op::Add) return Combiner<Op::Add>::each_window(call);
  (call.op == Op::Max ? Combiner<Op::Max>::each_window : Combiner<Op::Min>::each_window)(call);
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
