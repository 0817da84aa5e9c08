#include "graph/scalar_op.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"

namespace keel::core {
namespace {

constexpr std::array kNames{
    "constant", "operand", "index",     "nonnegative", "cast", "select",     "load",
    "check",    "fold",    "across",    "neg",         "abs",  "not",        "reinterpret",
    "floor",    "ceil",    "rint",      "sqrt",        "exp",  "log",        "sigmoid",
    "softplus", "tanh",    "erf",       "gelu",        "sin",  "cos",        "tan",
    "asin",     "acos",    "atan",      "sinh",        "cosh", "asinh",      "acosh",
    "atanh",    "add",     "sub",       "mul",         "div",  "fmod",       "pow",
    "min",      "max",     "and",       "or",          "xor",  "shift_left", "shift_right",
    "equal",    "less",    "less_equal"};
static_assert(kNames.size() == static_cast<size_t>(Op::LessEqual) + 1);

double compute_real(Op op, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::rint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Sigmoid: return 1 / (1 + std::exp(-a));
    case Op::Softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::fabs(a)));
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Gelu: return a * (1 + std::erf(a / std::numbers::sqrt2)) / 2;
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return a < b || std::isnan(a) ? a : b;
    case Op::Max: return a > b || std::isnan(a) ? a : b;
    case Op::Equal: return a == b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    default: fail(Code::Internal, "{} is not an operation on floats", name_of(op));
  }
}

uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
  const bool unit = base == 1 || base == ~uint64_t{0};
  if (is_signed && static_cast<int64_t>(exponent) < 0 && !unit) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

// In unsigned arithmetic, where overflow is defined.
uint64_t compute_integer(Op op, DType type, uint64_t a, uint64_t b) {
  const bool is_signed = is_signed_integer(type);
  const auto signed_a = static_cast<int64_t>(a);
  const auto signed_b = static_cast<int64_t>(b);
  const bool less = is_signed ? signed_a < signed_b : a < b;
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return is_signed && signed_a < 0 ? -a : a;
    case Op::Not: return type == DType::Bool ? a ^ 1 : ~a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div:
      if (b == 0) return 0;
      if (!is_signed) return a / b;
      return signed_b == -1 ? -a : signed_a / signed_b;
    case Op::Rem: return b == 0 ? 0 : a - b * compute_integer(Op::Div, type, a, b);
    case Op::Pow: return integer_power(a, b, is_signed);
    case Op::Min: return less ? a : b;
    case Op::Max: return less ? b : a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return b < 64 ? a << b : 0;
    case Op::ShiftRight: return b < 64 ? a >> b : 0;
    case Op::Equal: return a == b;
    case Op::Less: return less;
    case Op::LessEqual: return less || a == b;
    default: fail(Code::Internal, "{} is not an operation on integers", name_of(op));
  }
}

Scalar reinterpret(Scalar a, DType type) {
  if (type == DType::F32)
    return Scalar::of_integer(std::bit_cast<int32_t>(static_cast<float>(a.real())));
  if (type == DType::I32)
    return Scalar::of_real(std::bit_cast<float>(static_cast<int32_t>(a.integer())));
  return a;  // A Scalar is the 64 bits of either.
}

}  // namespace

const char* name_of(Op op) { return kNames[static_cast<size_t>(op)]; }

bool is_defined_for(Op op, DType type) {
  if (op == Op::Reinterpret) return reinterpretation_of(reinterpretation_of(type)) == type;
  if (op == Op::ShiftLeft || op == Op::ShiftRight)
    return !is_float(type) && !is_signed_integer(type);
  if (op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor) return !is_float(type);
  if (op >= Op::Floor && op < Op::Add) return is_float(type);
  return type != DType::Bool || op == Op::Min || op == Op::Max || is_comparison(op);
}

Scalar compute(Op op, DType type, Scalar a, Scalar b) {
  if (op == Op::Reinterpret) return reinterpret(a, type);
  const DType result = result_of(op, type);
  if (is_float(type)) return from_real(compute_real(op, a.real(), b.real()), result);
  const uint64_t bits = compute_integer(op, type, a.integer(), b.integer());
  return convert(Scalar::of_integer(static_cast<int64_t>(bits)), DType::I64, result);
}

Scalar identity_of(Op combine, DType type) {
  if (combine == Op::Add || combine == Op::Mul) return from_real(combine == Op::Mul, type);
  const bool lowest = combine == Op::Max;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return Scalar::of_real(lowest ? -kInfinity : kInfinity);
  if (!is_signed_integer(type))
    return convert(Scalar::of_integer(lowest ? 0 : -1), DType::I64, type);
  const int64_t highest = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type));
  return Scalar::of_integer(lowest ? ~highest : highest);
}

}  // namespace keel::core
