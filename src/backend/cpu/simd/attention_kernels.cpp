// The running softmax of fused attention.
#include <limits>
#include <numbers>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/attention_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/epilogue-inl.h"
#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

// exp(x) for x <= 0, in fewer steps than any x needs. It is 0 from -87.7 down.
HWY_INLINE Floats weight_of(Floats x) {
  const Floats log2e = splat(std::numbers::log2e_v<float>);
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
  const Floats shifter = splat(0x1.8p23F + 127);
  x = at_least(x, splat(-88));
  const Floats shifted = hn::MulAdd(x, log2e, shifter);
  const Floats rest = hn::MulAdd(x, log2e, shifter - shifted);
  return from_bits(hn::ShiftLeft<23>(bits_of(shifted))) * exp2_of_fraction(rest);
}

// Calls visit(element, turn) down a column. Turns alternate, so that two results can be gathered
// without each step waiting for the one before.
template <typename Visit>
HWY_INLINE void for_each_row(float* column, int64_t rows, int64_t pitch, const Visit& visit) {
  for (; rows >= 2; rows -= 2, column += 2 * pitch) {
    visit(column, 0);
    visit(column + pitch, 1);
  }
  if (rows > 0) visit(column, 0);
}

void softmax(const SoftmaxStep& given) {
  const SoftmaxStep step = given;
  for (int64_t column = 0; column < step.columns; column += kLanes) {
    const auto for_each_score = [&](const auto& visit) KEEL_INLINED {
      for_each_row(step.scores + column, step.score_rows, step.columns, visit);
    };
    const Floats old_top = load_all(step.tops + column);
    // A top that is never -infinity lets a block be masked off entirely.
    Floats tops[2] = {old_top, splat(std::numeric_limits<float>::lowest())};
    for_each_score([&](const float* score, int turn)
                       KEEL_INLINED { tops[turn] = at_least(tops[turn], load_all(score)); });
    const Floats top = at_least(tops[0], tops[1]);
    const Floats factor = weight_of(old_top - top);
    Floats totals[2] = {load_all(step.totals + column) * factor, splat(0)};
    for_each_score([&](float* score, int turn) KEEL_INLINED {
      const Floats weight = weight_of(load_all(score) - top);
      totals[turn] += weight;
      store_all(weight, score);
    });
    const Floats total = totals[0] + totals[1];
    store_all(top, step.tops + column);
    store_all(total, step.totals + column);

    const auto scale = [&](float* first, int64_t rows, Floats by) KEEL_INLINED {
      for_each_row(first + column, rows, step.columns,
                   [&](float* x, int) KEEL_INLINED { store_all(load_all(x) * by, x); });
    };
    if (step.is_last) scale(step.scores, step.score_rows, splat(1) / total);
    scale(step.sums, step.sum_rows, step.is_last ? factor / total : factor);
  }
}

constexpr AttentionKernels kAttentionKernels{softmax};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const AttentionKernels& attention_kernels(Isa isa) {
  return KEEL_VERSION_FOR(isa, kAttentionKernels);
}

}  // namespace keel::core::cpu
#endif
