// The exponentials of flash attention's online softmax.
#pragma once

#include "backend/cuda/kernels/prelude.cuh"

namespace keel::kernels {

// Replaces a thread's kCount scores of one row, which `score(i)` refers to, with
// exp2(factor * (score - top)). `top` is the row's maximum so far, and `factor` is positive.
// Updates `row_max`, and returns what the row's earlier weights must be multiplied by. The whole
// warp must call this.
//
// If kIsFused, each exponent is one FMA, whose addend -factor * top has been rounded. That error is
// no larger than the scores' own, but a huge maximum would make it overflow the weights, so such a
// row subtracts first.
template <int kCount, bool kIsFused, class Score>
INLINE float exponentiate_row(Score score, float top, float factor, float& row_max) {
  constexpr float kLargestFusedShift = 0x1p22f;
  float shift = top == minus_infinity() ? 0 : top;
  const float rescale = fast_exp2((row_max - shift) * factor);
  row_max = top;
  if (!kIsFused || __any_sync(~0u, fabsf(shift * factor) > kLargestFusedShift)) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) score(i) -= shift;
    shift = 0;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    score(i) = fast_exp2(kIsFused ? fmaf(score(i), factor, -shift * factor) : score(i) * factor);
  return rescale;
}

}  // namespace keel::kernels
