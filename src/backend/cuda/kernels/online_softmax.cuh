// The online softmax of the flash attention kernels.
#pragma once

#include "backend/cuda/kernels/prelude.cuh"

namespace keel::kernels {

// A thread has kCount scores of each of kRows rows, and shares its rows with the other lanes of its
// quad: those that differ from it only in bit 0 and in kQuadXorMask.
//
// A weight is exp2(factor * (score - shift)). Any shift gives the same softmax, so a row's shift is
// raised to its maximum only if a weight would otherwise grow too large. Most tiles then rescale
// nothing. If kIsFused, each exponent is one FMA, whose addend -factor * shift has been rounded.
// That error is no larger than the scores' own, but a huge shift would make it overflow the
// weights.
template <int kRows, int kCount, bool kIsFused, int kQuadXorMask>
class OnlineSoftmax {
 public:
  INLINE OnlineSoftmax() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) shifts[row] = minus_infinity(), sums[row] = 0;
  }

  // Turns a tile's scores, which `score(row, i)` refers to, into weights that are not yet
  // normalised. `factor` is positive. If the shifts move, calls `rescale(row, by)` for each row,
  // whose output so far must be multiplied by that. The whole warp must call this.
  template <class Score, class Rescale>
  INLINE void update(Score score, float factor, Rescale rescale) {
    constexpr float kLargestExponent = 6, kLargestFusedShift = 0x1p22f;
    float tops[kRows], subtracted[kRows];
    bool moves = false;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      // Two chains, here and for the sum, hide the instructions' latency.
      float maxima[2] = {score(row, 0), score(row, 1)};
#pragma unroll
      for (int i = 2; i < kCount; ++i) maxima[i % 2] = fmaxf(maxima[i % 2], score(row, i));
      tops[row] = fmaxf(maxima[0], maxima[1]);
      subtracted[row] = shifts[row];
      moves |= !((tops[row] - shifts[row]) * factor <= kLargestExponent) ||
               (kIsFused && fabsf(shifts[row] * factor) > kLargestFusedShift);
    }
    if (__any_sync(~0u, moves)) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float top =
            over_quad(fmaxf(tops[row], shifts[row]), [](float a, float b) { return fmaxf(a, b); });
        const float shift = top == minus_infinity() ? 0 : top;
        const float by = fast_exp2((shifts[row] - shift) * factor);
        rescale(row, by);
        sums[row] *= by;
        shifts[row] = top;
        subtracted[row] = kIsFused ? 0 : shift;
#pragma unroll
        for (int i = 0; kIsFused && i < kCount; ++i) score(row, i) -= shift;
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float parts[2] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float& x = score(row, i);
        x = fast_exp2(kIsFused ? fmaf(x, factor, -subtracted[row] * factor)
                               : (x - subtracted[row]) * factor);
        parts[i % 2] += x;
      }
      sums[row] += parts[0] + parts[1];
    }
  }

  // The sum of a row's weights. The whole warp must call this.
  INLINE float total(int row) const {
    return over_quad(sums[row], [](float a, float b) { return a + b; });
  }

  // Takes in the state of a row over other keys. Returns what the output over these keys, and that
  // over the others, must be multiplied by before they are added.
  INLINE float2 merge(int row, float other_shift, float other_sum, float factor) {
    const float top = fmaxf(shifts[row], other_shift);
    const float shift = top == minus_infinity() ? 0 : top;
    const float2 by{fast_exp2((shifts[row] - shift) * factor),
                    fast_exp2((other_shift - shift) * factor)};
    shifts[row] = top;
    sums[row] = sums[row] * by.x + other_sum * by.y;
    return by;
  }

  float shifts[kRows];
  float sums[kRows];  // Of this thread's columns.

 private:
  template <class Combine>
  static INLINE float over_quad(float x, Combine combine) {
    x = combine(x, __shfl_xor_sync(~0u, x, 1));
    return combine(x, __shfl_xor_sync(~0u, x, kQuadXorMask));
  }
};

// What a row's output is multiplied by, given the sum of its weights. That is 0 if every key is
// masked, and the softmax is then NaN. Without any key there is no softmax, and the output is
// zeros.
template <bool kZeroesNanWeights>
INLINE float normaliser_of(float total, int keys) {
  return keys == 0 || (kZeroesNanWeights && total == 0) ? 0 : 1 / total;
}

// For Attention::zeroes_nan_weights, where a NaN score has spoiled the row's sums: stores the
// product of zero weights with the values, in every fourth column from `first` up to `end`.
template <class Stored>
INLINE void store_unweighted_row(Stored* out, const Stored* values, i64 pitch, int keys, int first,
                                 int end) {
#pragma unroll 1
  for (int column = first; column < end; column += 4) {
    float sum = 0;
#pragma unroll 1
    for (int key = 0; key < keys; ++key) sum += 0 * widen(values[key * pitch + column]);
    if constexpr (kIsSame<Stored, half>)
      out[column] = to_half(sum);
    else if constexpr (kIsSame<Stored, bfloat>)
      out[column] = to_bfloat(sum);
    else
      out[column] = sum;
  }
}

}  // namespace keel::kernels
