// Functions of float32 vectors, within about 1e-6 of the exact result, and right for infinities and
// NaN. Included once for each Highway target.
#if defined(KEEL_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_MATH_INL_H
#undef KEEL_SIMD_MATH_INL_H
#else
#define KEEL_SIMD_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLn2 = std::numbers::ln2_v<float>;

// Bools and int32 lie in Floats as their bits.
template <typename Mask>
HWY_INLINE Floats as_bools(Mask mask) {
  return from_bits(hn::IfThenElseZero(hn::RebindMask(kInts, mask), hn::Set(kInts, 1)));
}

HWY_INLINE Floats selected(Floats condition, Floats yes, Floats no) {
  return hn::IfThenElse(hn::RebindMask(kFloats, bits_of(condition) == hn::Zero(kInts)), no, yes);
}

HWY_INLINE Floats int_to_float(Floats bits) { return hn::ConvertTo(kFloats, bits_of(bits)); }

// Truncates. A NaN becomes 0.
HWY_INLINE int64_t saturated_int64(float x) {
  const float bounded = x >= 0x1p63F || std::isnan(x) ? 0 : x < -0x1p63F ? -0x1p63F : x;
  return x >= 0x1p63F ? std::numeric_limits<int64_t>::max() : static_cast<int64_t>(bounded);
}

// The low 32 bits of that.
HWY_INLINE Floats float_to_int(Floats x) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Abs(x) < splat(0x1p31F))))
    return from_bits(hn::ConvertTo(kInts, x));
  float given[kLanes];
  int32_t results[kLanes];
  store_all(x, given);
  for (int64_t i = 0; i < kLanes; ++i) results[i] = static_cast<int32_t>(saturated_int64(given[i]));
  return from_bits(hn::LoadU(kInts, results));
}

// The constant term comes first.
template <typename... Higher>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0)
    return splat(lowest);
  else
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
}

// x = n ln 2 + rest, for a whole number n.
struct Reduced {
  Floats half_scale;  // 2^(n-1), as 2^n would overflow before exp(x) does.
  Floats rest;
};

// For x in [-86.9, 89].
HWY_INLINE Reduced reduced_by_ln2(Floats x) {
  // Adding this rounds to n, and leaves the exponent field of 2^(n-1) in the low bits.
  const Floats shifter = splat(0x1.8p23F + 126);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats n = shifted - shifter;
  // The first part of ln 2 is short enough for its product with n to be exact.
  constexpr float kLn2Head = 0x1.62ep-1F;
  constexpr auto kLn2Tail = static_cast<float>(std::numbers::ln2 - kLn2Head);
  return {from_bits(hn::ShiftLeft<23>(bits_of(shifted))),
          hn::NegMulAdd(n, splat(kLn2Tail), hn::NegMulAdd(n, splat(kLn2Head), x))};
}

// No less than exp(-86.9), which is 2e-38. The coefficients are a minimax fit of 2 exp(rest).
HWY_INLINE Floats exp_without_underflow(Floats x) {
  const auto [half_scale, rest] = reduced_by_ln2(at_most(at_least(x, splat(-86.9F)), splat(89)));
  return half_scale * polynomial(rest, 2.F, 1.99999941F, 0.999982964F, 0.333352752F, 0.0837962296F,
                                 0.0165805817F);
}

// Smaller results become 0: subnormal numbers are very slow on some processors.
HWY_INLINE Floats exp(Floats x) {
  return hn::IfThenZeroElse(x < splat(-86.9F), exp_without_underflow(x));
}

// exp(x) - 1, for x in [-80, 80].
HWY_INLINE Floats expm1(Floats x) {
  const auto [half_scale, rest] = reduced_by_ln2(x);
  const Floats scale = half_scale + half_scale;
  const Floats series = polynomial(rest, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720);
  return hn::MulAdd(scale, hn::MulAdd(rest * rest, series, rest), scale - splat(1));
}

// log(1 + x) = 2 atanh(x / (2 + x)), for x in [-0.5, 1].
HWY_INLINE Floats log1p(Floats x) {
  const Floats s = x / (splat(2) + x);
  return s * polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13);
}

HWY_INLINE Floats log(Floats x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const Ints bits = bits_of(hn::Abs(hn::IfThenElse(subnormal, x * splat(0x1p24F), x)));
  // x = 2^exponent * mantissa, with the mantissa in [0.75, 1.5).
  const Ints exponent = hn::ShiftRight<23>(bits - bits_of(splat(0.75F)));
  const Floats mantissa = from_bits(bits - hn::ShiftLeft<23>(exponent));
  const Floats power = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(subnormal, splat(24));
  Floats result = hn::MulAdd(power, splat(kLn2), log1p(mantissa - splat(1)));
  result = hn::IfThenElse(x < splat(kInfinity), result, x);
  result = hn::IfThenElse(x == splat(0), splat(-kInfinity), result);
  return hn::IfThenElse(x < splat(0), splat(std::numeric_limits<float>::quiet_NaN()), result);
}

HWY_INLINE Floats sigmoid(Floats x) {
  return splat(1) / (splat(1) + exp_without_underflow(hn::Neg(x)));
}

// For x in [-0.5, 0.5]. The coefficients are a minimax fit.
HWY_INLINE Floats exp2_of_fraction(Floats x) {
  return polynomial(x, 1.F, 0.693146978F, 0.24022242F, 0.0555073375F, 0.00967151667F,
                    0.00132647387F);
}

// x * sigmoid(y). Below y = -40, where the sigmoid is under 1e-17, the error grows to 2e-6.
HWY_INLINE Floats gated(Floats x, Floats y) {
#if HWY_NATIVE_FMA
  // exp(-y) = 2^(n + rest). At the lower bound, 2^n has the bits of infinity.
  const Floats bounded = at_most(at_least(y, splat(-89)), splat(20));
  const Floats factor = splat(-std::numbers::log2e_v<float>);
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(bounded, factor, shifter);
  const Floats rest = hn::MulAdd(bounded, factor, shifter - shifted);
  const Floats scale = from_bits(hn::ShiftLeft<23>(bits_of(shifted)));
  return x / hn::MulAdd(exp2_of_fraction(rest), scale, splat(1));
#else
  return x * sigmoid(y);
#endif
}

HWY_INLINE Floats softplus(Floats x) {
  return at_least(x, splat(0)) + log1p(exp(hn::Neg(hn::Abs(x))));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats e = expm1(at_most(hn::Abs(x), splat(10)) * splat(2));
  return hn::CopySign(e / (e + splat(2)), x);
}

// With e = exp(x), that is ((1 + e)^2 - 1) / ((1 + e)^2 + 1).
HWY_INLINE Floats tanh_of_softplus(Floats x) {
  const Floats e = exp(at_most(x, splat(20)));
  const Floats excess = e * (e + splat(2));
  return excess / (excess + splat(2));
}

// From here on erfc is below float32's epsilon.
constexpr float kErfSaturates = 4;

// For a in [0, kErfSaturates]. The coefficients are a minimax fit, weighted for the error in erf.
HWY_INLINE Floats log_erfc(Floats a) {
  return a * polynomial(a, -1.12837934F, -0.636608374F, -0.102891132F, 0.0195763852F,
                        -0.000589654937F, -0.000965344295F, 0.000278317108F, -2.66450246e-05F);
}

HWY_INLINE Floats erf(Floats x) {
  return hn::CopySign(expm1(log_erfc(at_most(hn::Abs(x), splat(kErfSaturates)))), x);
}

// The normal distribution's tail is 2^power. The coefficients are a minimax fit, weighted for the
// error in the result.
HWY_INLINE Floats gelu(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats power =
      polynomial(a, -1.F, -1.15112911F, -0.459022775F, -0.0530052975F, 0.00773534391F,
                 -0.000611087301F, -3.6671344e-06F, 3.38535199e-06F);
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = power + shifter;
  const Floats mantissa = exp2_of_fraction(power - (shifted - shifter));
  const Floats tail =
      hn::IfThenZeroElse(a > splat(kErfSaturates * std::numbers::sqrt2_v<float>),
                         from_bits(bits_of(mantissa) + hn::ShiftLeft<23>(bits_of(shifted))));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

// Beyond this, four parts of pi/2 are too few to reduce the argument exactly.
constexpr float kLargestAngle = 8192;

// sin(x + quarter_turns * pi/2), for x up to kLargestAngle.
HWY_INLINE Floats sine(Floats x, int quarter_turns) {
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(2 / std::numbers::pi_v<float>), shifter);
  const Floats n = shifted - shifter;
  // All but the last part are short enough for their products with n to be exact.
  Floats r = x;
  for (const float part : {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68c234p-39F})
    r = hn::NegMulAdd(n, splat(part), r);
  const Floats square = r * r;
  const Floats odd = r * polynomial(square, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const Floats even = polynomial(square, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320);
  const Ints quadrant = bits_of(shifted) + hn::Set(kInts, quarter_turns);
  const auto is_even = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kInts, 1)));
  const Floats sign = from_bits(hn::ShiftLeft<30>(quadrant & hn::Set(kInts, 2)));
  return hn::Xor(hn::IfThenElse(is_even, even, odd), sign);
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
