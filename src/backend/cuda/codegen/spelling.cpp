#include "backend/cuda/codegen/spelling.h"

#include <bit>
#include <cmath>
#include <span>

#include "base/error.h"

namespace keel::core::cuda {
namespace {

const char* symbol_of(Op op) {
  switch (op) {
    case Op::Add: return "+";
    case Op::Sub: return "-";
    case Op::Mul: return "*";
    case Op::Div: return "/";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Xor: return "^";
    case Op::ShiftLeft: return "<<";
    case Op::ShiftRight: return ">>";
    case Op::Equal: return "==";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    default: return nullptr;
  }
}

const char* reinterpreter_of(DType type) {
  if (is_float(type)) return type == DType::F32 ? "__float_as_int" : "__double_as_longlong";
  return type == DType::I32 ? "__int_as_float" : "__longlong_as_double";
}

// Wrapping arithmetic is unsigned, where overflow is defined.
std::string spell_integer(Op op, DType type, const std::string& a, const std::string& b) {
  const char* wide = size_of(type) == 8 ? "u64" : "u32";
  switch (op) {
    case Op::Neg: return format("0 - ({}){}", wide, a);
    case Op::Abs: return format("{1} < 0 ? 0 - ({0}){1} : {1}", wide, a);
    case Op::Not: return (type == DType::Bool ? "!" : "~") + a;
    case Op::Div: return format("quotient({}, {})", a, b);
    case Op::Rem: return format("{2} == 0 ? 0 : {1} - ({0}){2} * quotient({1}, {2})", wide, a, b);
    case Op::Pow: return format("power({}, {})", a, b);
    case Op::ShiftLeft:
    case Op::ShiftRight: return format("{2} < 64 ? (u64){0} {1} {2} : 0", a, symbol_of(op), b);
    default: return format("({0}){1} {2} ({0}){3}", wide, a, symbol_of(op), b);
  }
}

}  // namespace

const char* stored_type(DType type) {
  switch (type) {
    case DType::F32: return "float";
    case DType::F64: return "double";
    case DType::F16: return "half";
    case DType::BF16: return "bfloat";
    case DType::F8: return "e4m3";
    case DType::I8: return "i8";
    case DType::I16: return "i16";
    case DType::I32: return "int";
    case DType::I64: return "i64";
    case DType::U16: return "u16";
    case DType::U32: return "u32";
    case DType::U64: return "u64";
    default: return "u8";
  }
}

const char* value_type(DType type) {
  return type == DType::Bool ? "bool" : stored_type(compute_type(type));
}

std::string index_types(bool fit_32_bits) {
  return format("using I = {0};\nusing U = unsigned {0};\n", fit_32_bits ? "int" : "long long");
}

std::string literal(Scalar value, DType type) {
  if (type == DType::Bool) return value.integer() ? "true" : "false";
  if (!is_float(type))
    return format("({}){}ull", value_type(type), static_cast<uint64_t>(value.integer()));
  if (std::isfinite(value.real()))
    return format("({:a}{})", value.real(), type == DType::F64 ? "" : "f");
  return format("({})__uint_as_float({}u)", value_type(type),
                std::bit_cast<uint32_t>(static_cast<float>(value.real())));
}

std::string spell(Op op, DType type, const std::string& a, const std::string& b) {
  if (op == Op::Reinterpret) return format("{}({})", reinterpreter_of(type), a);
  if (op == Op::Min || op == Op::Max)
    return format("{}({}, {})", op == Op::Min ? "least" : "greatest", a, b);
  const bool logical = type == DType::Bool && is_binary(op);
  if (is_comparison(op) || logical || (is_float(type) && symbol_of(op)))
    return format("({} {} {})", a, symbol_of(op), b);
  if (!is_float(type)) return format("({})({})", value_type(type), spell_integer(op, type, a, b));
  if (op == Op::Neg) return "-" + a;
  if (op == Op::Abs) return format("fabs({})", a);
  return is_unary(op) ? format("{}({})", name_of(op), a) : format("{}({}, {})", name_of(op), a, b);
}

std::string spell_cast(const std::string& x, DType from, DType to) {
  if (to == DType::Bool) return format("({} != 0)", x);
  if (is_narrow_float(to))
    return format("widen({})", spell_store(from == DType::F64 ? x : "(float)" + x, to));
  if (is_float(to) || !is_float(from)) return format("({}){}", value_type(to), x);
  return format("({}){}({})", value_type(to), to == DType::U64 ? "to_unsigned" : "to_signed", x);
}

std::string spell_store(const std::string& x, DType type) {
  return format(is_half(type) || is_eight_bit(type) ? "to_{}({})" : "({}){}", stored_type(type), x);
}

std::string spell_vector(const std::vector<std::string>& elements, DType type) {
  const int64_t in_a_word = 4 / size_of(type);
  std::vector<std::string> parts;
  if ((is_half(type) || is_eight_bit(type)) && std::ssize(elements) >= in_a_word) {
    for (auto first = elements.begin(); first != elements.end(); first += in_a_word)
      parts.push_back(
          format("{}_word({})", stored_type(type), join(std::span(first, first + in_a_word))));
    return format("vector_of<{}>({})", stored_type(type), join(parts));
  }
  parts.reserve(elements.size());
  for (const std::string& element : elements) parts.push_back(spell_store(element, type));
  return format("Vector<{}, {}>{{{{{}}}}}", stored_type(type), parts.size(), join(parts));
}

}  // namespace keel::core::cuda
