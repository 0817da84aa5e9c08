#include "import/onnx/narrow_type.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace keel::core::onnx {
namespace {

using Specials = NarrowType::Specials;

constexpr NarrowType kNarrowTypes[] = {
    {17, DType::F32, 8, 448, 3, 7, Specials::Nan},                    // float8e4m3fn
    {18, DType::F32, 8, 240, 3, 8, Specials::NanForNegativeZero},     // float8e4m3fnuz
    {19, DType::F32, 8, 57344, 2, 15, Specials::NanAndInfinity},      // float8e5m2
    {20, DType::F32, 8, 57344, 2, 16, Specials::NanForNegativeZero},  // float8e5m2fnuz
    {21, DType::U8, 4, 15},                                           // uint4
    {22, DType::I8, 4, 7},                                            // int4
    {23, DType::F32, 4, 6, 1, 1},                                     // float4e2m1
    {24, DType::F32, 8, 0x1p127, 0, 127, Specials::Nan},              // float8e8m0
    {25, DType::U8, 2, 3},                                            // uint2
    {26, DType::I8, 2, 1},                                            // int2
    {27, DType::F32, 6, 7.5, 3, 1},                                   // float6e2m3
    {28, DType::F32, 6, 28, 2, 3},                                    // float6e3m2
};

constexpr int kFloatExponentMask = 0x7f800000;
constexpr int kFloatMantissaMask = 0x007fffff;

double value_of_field(int field, const NarrowType& type) {
  const int sign = 1 << (type.bits - 1);
  if (!is_float(type.holder)) return field > type.largest ? field - 2 * sign : field;
  if (type.mantissa_bits == 0) return field == 0xff ? NAN : std::exp2(field - type.exponent_bias);
  if (field == sign && type.specials == Specials::NanForNegativeZero) return NAN;
  const int unit = 1 << type.mantissa_bits;
  const int exponent = field % sign / unit;
  const int mantissa = field % unit;
  double size = std::ldexp(exponent > 0 ? unit + mantissa : mantissa,
                           std::max(exponent, 1) - type.exponent_bias - type.mantissa_bits);
  if (size > type.largest)
    size = type.specials == Specials::NanAndInfinity && mantissa == 0 ? HUGE_VAL : NAN;
  return field < sign ? size : -size;
}

// The power of two at or below the size of a float32, once `carry` is added to its bits.
Expr power_below(const Expr& x, int carry = 0) {
  return apply(Op::Reinterpret, (apply(Op::Reinterpret, x) + carry) & kFloatExponentMask);
}

Expr as_power_of_two(const Expr& x, const NarrowType& type, bool saturates,
                     PowerRounding rounding) {
  constexpr int kCarries[] = {kFloatMantissaMask, 0, kFloatMantissaMask / 2 + 1};
  const Expr size = apply(Op::Abs, x);
  const Expr least = number(std::exp2(-type.exponent_bias), DType::F32);
  const Expr power = maximum(power_below(size, kCarries[static_cast<int>(rounding)]), least);
  const Expr nan = number(NAN, DType::F32);
  const Expr limited =
      select(power > type.largest, saturates ? number(type.largest, DType::F32) : nan, power);
  return select(size <= least, least, select(equal(x, x), limited, nan));
}

}  // namespace

std::optional<ElementType> find_element_type(int64_t number) {
  if (const std::optional<DType> dtype = dtype_from_number(number)) return ElementType{*dtype};
  const NarrowType* narrow = std::ranges::find(kNarrowTypes, number, &NarrowType::number);
  if (narrow == std::end(kNarrowTypes)) return std::nullopt;
  return ElementType{narrow->holder, narrow};
}

std::string describe_foreign_type(int64_t number) {
  return "element type " + (number == 8    ? "string"
                            : number == 14 ? "complex64"
                            : number == 15 ? "complex128"
                                           : std::to_string(number));
}

Tensor unpacked(const Tensor& rows, int bits, int64_t count) {
  const int64_t width = rows.shape()[1];
  ensure(count <= width * 8 / bits, "a row has the fields that are asked for");
  Tensor fields(DType::U8, {rows.shape()[0], count});
  auto* next = reinterpret_cast<uint8_t*>(fields.data());
  for (int64_t start = 0; start < rows.bytes(); start += width) {
    const auto* row = reinterpret_cast<const uint8_t*>(rows.data()) + start;
    for (int64_t bit = 0; bit < count * bits; bit += bits) {
      const unsigned above = bit % 8 + bits > 8 ? row[bit / 8 + 1] : 0;
      *next++ = (row[bit / 8] | above << 8) >> bit % 8 & ((1U << bits) - 1);
    }
  }
  return fields;
}

Tensor decoded(const Tensor& fields, const NarrowType& type) {
  std::vector<Scalar> values(size_t{1} << type.bits);
  for (int field = 0; field < std::ssize(values); ++field)
    values[field] = from_real(value_of_field(field, type), type.holder);
  Tensor result(type.holder, fields.shape());
  for (int64_t i = 0, count = result.count(); i < count; ++i)
    result.set(i, values[static_cast<size_t>(fields.data()[i]) % values.size()]);
  return result;
}

Expr narrowed(const Expr& x, const NarrowType& type, bool saturates, PowerRounding rounding) {
  if (!is_float(type.holder)) {
    const Expr field = cast(x, DType::I64) & ((1 << type.bits) - 1);
    return cast(select(field > type.largest, field - (1 << type.bits), field), type.holder);
  }
  if (type.mantissa_bits == 0)
    return as_power_of_two(cast(x, DType::F32), type, saturates, rounding);

  saturates = saturates || type.specials == Specials::None;
  // Twice the largest overflows as an infinity does, and has a spacing.
  const double limit = saturates ? type.largest : 2 * type.largest;
  const Expr finite = clamp(cast(x, DType::F32), -limit, limit);
  const Expr spacing = maximum(power_below(finite), std::exp2(1 - type.exponent_bias)) *
                       std::exp2(-type.mantissa_bits);
  Expr rounded = apply(Op::Round, finite / spacing) * spacing;
  if (saturates) return rounded;
  return select(apply(Op::Abs, rounded) > type.largest,
                rounded * (type.specials == Specials::NanAndInfinity ? HUGE_VAL : NAN), rounded);
}

}  // namespace keel::core::onnx
