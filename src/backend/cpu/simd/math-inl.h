// Functions of float32 vectors, within about 1e-6 of the exact result, and right for infinities and
// NaN. Included once for each Highway target.
#if defined(KEEL_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_MATH_INL_H
#undef KEEL_SIMD_MATH_INL_H
#else
#define KEEL_SIMD_MATH_INL_H
#endif

#include <limits>
#include <numbers>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLn2 = std::numbers::ln2_v<float>;

// The constant term comes first.
template <typename... Higher>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0)
    return splat(lowest);
  else
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
}

// exp(x) = 2 * half_scale * (1 + excess). The scale itself would overflow before the result does.
struct Exponential {
  Floats half_scale;
  Floats excess;
};

// For x in [-86.9, 89].
HWY_INLINE Exponential split_exponential(Floats x) {
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^(n-1) in the low
  // bits.
  const Floats shifter = splat(0x1.8p23F + 126);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats n = shifted - shifter;
  // The first part of ln 2 is short enough for its product with n to be exact.
  constexpr float kLn2Head = 0x1.62ep-1F;
  constexpr auto kLn2Tail = static_cast<float>(std::numbers::ln2 - kLn2Head);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Tail), hn::NegMulAdd(n, splat(kLn2Head), x));
  const Floats series = polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720);
  return {from_bits(hn::ShiftLeft<23>(bits_of(shifted))), hn::MulAdd(r * r, series, r)};
}

// Results below 2e-38 become 0: subnormal numbers are very slow on some processors.
HWY_INLINE Floats exp(Floats x) {
  const Floats least = splat(-86.9F);
  const Exponential e = split_exponential(at_most(at_least(x, least), splat(89)));
  return hn::IfThenZeroElse(x < least, hn::MulAdd(e.excess, splat(2), splat(2)) * e.half_scale);
}

// exp(x) - 1, for x in [-80, 80].
HWY_INLINE Floats expm1(Floats x) {
  const Exponential e = split_exponential(x);
  const Floats scale = e.half_scale + e.half_scale;
  return hn::MulAdd(scale, e.excess, scale - splat(1));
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

HWY_INLINE Floats sigmoid(Floats x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Floats softplus(Floats x) {
  return at_least(x, splat(0)) + log1p(exp(hn::Neg(hn::Abs(x))));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats e = expm1(at_most(hn::Abs(x), splat(10)) * splat(2));
  return hn::CopySign(e / (e + splat(2)), x);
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

HWY_INLINE Floats gelu(Floats x) {
  const Floats a = hn::Abs(x) * splat(1 / std::numbers::sqrt2_v<float>);
  const Exponential e = split_exponential(log_erfc(at_most(a, splat(kErfSaturates))));
  const Floats tail = hn::IfThenZeroElse(a > splat(kErfSaturates),
                                         hn::MulAdd(e.half_scale, e.excess, e.half_scale));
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
