// Kernels that do several operations in one pass. Included once for each Highway target.
#if defined(KEEL_SIMD_COMPOUND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_COMPOUND_INL_H
#undef KEEL_SIMD_COMPOUND_INL_H
#else
#define KEEL_SIMD_COMPOUND_INL_H
#endif

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/sweep-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

namespace formulas {

HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
HWY_INLINE Floats sum_of_products(Floats a, Floats b, Floats c, Floats d) { return a * b + c * d; }
HWY_INLINE Floats subtract_multiply(Floats a, Floats b, Floats c) { return (a - b) * c; }
HWY_INLINE Floats normalise(Floats x, Floats mean, Floats scale, Floats gain, Floats bias) {
  return (x - mean) * scale * gain + bias;
}
HWY_INLINE Floats exp_of_difference(Floats a, Floats b) { return exp(a - b); }

HWY_INLINE Floats clamp(Floats x, Floats scale, Floats shift, Floats low, Floats high) {
  return at_most(at_least(x * scale + shift, low), high);
}

HWY_INLINE Floats hard_swish(Floats x, Floats scale, Floats shift, Floats low, Floats high) {
  return x * clamp(x, scale, shift, low, high);
}

HWY_INLINE Floats silu(Floats x) { return gated(x, x); }
HWY_INLINE Floats swish(Floats x, Floats scale) { return gated(x, x * scale); }
HWY_INLINE Floats mish(Floats x) { return x * tanh_of_softplus(x); }

// tanh(y) + 1 = 2 sigmoid(2 y)
HWY_INLINE Floats tanh_gelu(Floats x, Floats half, Floats cubic, Floats scale) {
  return gated(x * (half + half), (x + x * x * x * cubic) * (scale + scale));
}

HWY_INLINE Floats rescale(Floats sum, Floats scale, Floats bias) {
  return int_to_float(sum) * scale + bias;
}

// round(steps) + zero, of steps that are in range. A NaN becomes 0, as in a cast.
HWY_INLINE Floats as_byte(Floats steps, Floats zero) {
  // This addend rounds a small number, and leaves it in the low bits.
  const Floats shifter = splat(0x1.8p23F);
  return hn::IfThenElseZero(steps == steps,
                            from_bits(bits_of(steps + shifter) + bits_of(zero + shifter)));
}

HWY_INLINE Floats quantise(Floats x, Floats scale, Floats zero, Floats low, Floats high) {
  return as_byte(at_most(at_least(x * scale, low - zero), high - zero), zero);
}

HWY_INLINE Floats quantise_quotient(Floats x, Floats step, Floats zero, Floats low, Floats high) {
  x = at_most(at_least(x, (low - zero) * step), (high - zero) * step);
  // AVX-512 divides slowly. Markstein's correction of the product gives the same bits.
  if constexpr (kLanes < 16) return as_byte(x / step, zero);
  const Floats inverse = splat(1) / step;
  const Floats estimate = x * inverse;
  return as_byte(hn::MulAdd(hn::NegMulAdd(estimate, step, x), inverse, estimate), zero);
}

HWY_INLINE Floats dequantise(Floats steps, Floats zero, Floats step) {
  return (int_to_float(steps) - zero) * step;
}

HWY_INLINE Floats unnormalise(Floats x, Floats shift, Floats size, Floats offset, Floats scale) {
  return ((x + shift) * size - offset) * scale;
}

HWY_INLINE Floats within(Floats x, Floats begin, Floats end) {
  return as_bools(hn::And(begin <= x, x < end));
}

HWY_INLINE Floats integer_or_zero(Floats condition, Floats x) {
  return float_to_int(selected(condition, x, splat(0)));
}

}  // namespace formulas

template <int kTaps>
class BlendedRow {
 public:
  HWY_INLINE BlendedRow(const BlendCall& call, int64_t row) {
    KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
      weights_[tap] = splat(call.weights[tap][row]);
      from_[tap] = call.addresses[tap][row];
    }
    KEEL_UNROLLED for (int pair = 0; pair < 2; ++pair) pair_weights_[pair] =
        splat(kTaps > 2 ? call.pair_weights[pair][row] : 1);
  }

  template <bool kWhole>
  HWY_INLINE Floats at(int64_t lane, int64_t count) const {
    Floats terms[kTaps];
    KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) terms[tap] =
        weights_[tap] *
        (kWhole ? load_all(from_[tap] + lane) : load_first(from_[tap] + lane, count));
    if constexpr (kTaps == 2)
      return terms[0] + terms[1];
    else
      return pair_weights_[0] * (terms[0] + terms[1]) + pair_weights_[1] * (terms[2] + terms[3]);
  }

 private:
  Floats weights_[kTaps];
  Floats pair_weights_[2];
  const float* from_[kTaps];
};

template <int kTaps>
void blend_taps(const BlendCall& given) {
  const BlendCall call = given;
  auto* out = call.out.row<float>(0);
  for (int64_t row = 0; row < call.rows; ++row, out += call.out.row_stride) {
    const BlendedRow<kTaps> blend(call, row);
    int64_t lane = 0;
    for (; lane + kLanes <= call.lanes; lane += kLanes)
      store_all(blend.template at<true>(lane, kLanes), out + lane);
    if (const int64_t left = call.lanes - lane; left > 0)
      store_first(blend.template at<false>(lane, left), out + lane, left);
  }
}

inline void blend_rows(const BlendCall& call) {
  (call.taps == 2 ? blend_taps<2> : blend_taps<BlendCall::kMostTaps>)(call);
}

template <auto kQuantise, bool kWhole>
HWY_INLINE void requantise_column(const RequantiseCall& call, int64_t lane, int64_t count) {
  const auto [factor, zero, low, high] = call.constants;
  const Floats scale = load_first(call.scale + lane, count);
  const Floats bias = call.bias ? load_first(call.bias + lane, count) : splat(0);
  const float* sums = call.sums.row<float>(0) + lane;
  uint8_t* out = call.out.row<uint8_t>(0) + lane;
  for (int64_t row = 0; row < call.rows; ++row) {
    Floats x = kWhole ? load_all(sums) : load_first(sums, count);
    x = (call.has_integer_sums ? int_to_float(x) : x) * scale + bias;
    if (call.ramp.leaks) x = leaked(x, splat(call.ramp.slope));
    if (call.ramp.clamps) x = at_most(at_least(x, splat(call.ramp.low)), splat(call.ramp.high));
    x = kQuantise(x, splat(factor), splat(zero), splat(low), splat(high));
    kWhole ? write_lanes(x, out) : write_lanes(x, out, count);
    sums += call.sums.row_stride;
    out += call.out.row_stride;
  }
}

template <auto kQuantise>
void requantise_by(const RequantiseCall& given) {
  const RequantiseCall call = given;
  int64_t lane = 0;
  for (; lane + kLanes <= call.lanes; lane += kLanes)
    requantise_column<kQuantise, true>(call, lane, kLanes);
  if (lane < call.lanes) requantise_column<kQuantise, false>(call, lane, call.lanes - lane);
}

inline void requantise(const RequantiseCall& call) {
  call.quantiser == Compound::Quantise ? requantise_by<formulas::quantise>(call)
                                       : requantise_by<formulas::quantise_quotient>(call);
}

inline MapKernel compound(Compound which) {
  using namespace formulas;
  using enum Compound;
  switch (which) {
    case MultiplyAdd: return Sweep<multiply_add>::run;
    case SumOfProducts: return Sweep<sum_of_products, {.batch = 2}>::run;
    case SubtractMultiply: return Sweep<subtract_multiply>::run;
    case Normalise: return Sweep<normalise, {.batch = 2}>::run;
    case ExpOfDifference: return Sweep<exp_of_difference, {.batch = 2}>::run;
    case Leak: return Sweep<leaked>::run;
    case Clamp: return Sweep<clamp, {.constants = 4}>::run;
    case HardSwish: return Sweep<hard_swish, {.constants = 4}>::run;
    case Silu: return Sweep<silu, {.batch = 2}>::run;
    case Swish: return Sweep<swish, {.constants = 1, .batch = 2}>::run;
    case Mish: return Sweep<mish, {.batch = 2}>::run;
    case TanhGelu: return Sweep<tanh_gelu, {.constants = 3, .batch = 2}>::run;
    case Rescale: return Sweep<rescale>::run;
    case Quantise: return Sweep<quantise, {.constants = 4, .batch = 2}, uint8_t>::run;
    case QuantiseQuotient:
      return Sweep<quantise_quotient, {.constants = 4, .batch = 2}, uint8_t>::run;
    case DequantiseU8: return Sweep<dequantise, {.constants = 2}, float, uint8_t>::run;
    case DequantiseI8: return Sweep<dequantise, {.constants = 2}, float, int8_t>::run;
    case Unnormalise: return Sweep<unnormalise, {.constants = 4}>::run;
    case Within: return Sweep<within, {.constants = 2}>::run;
    case IntegerOrZero: return Sweep<integer_or_zero, {.batch = 2}>::run;
  }
  return nullptr;
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
