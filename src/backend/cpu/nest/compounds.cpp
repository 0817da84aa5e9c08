#include "backend/cpu/nest/compounds.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace keel::core::cpu {
namespace {

struct Form {
  Compound kind;
  Expr pattern;
  int first_constant = MapCall::kMostOperands;  // Operands from this one on are constants.
};

// Longer forms come before those that they contain.
std::vector<Form> make_forms() {
  using enum Compound;
  const auto real = [](int slot) { return operand(slot, DType::F32); };
  const auto [a, b, c, d, e] = std::array{real(0), real(1), real(2), real(3), real(4)};
  const auto converted = [](DType type) { return cast(operand(0, type), DType::F32); };
  const Expr zero = number(0, DType::F32);
  std::vector<Form> forms;
  for (const DType byte : {DType::U8, DType::I8}) {
    forms.push_back({QuantiseQuotient, cast(clamp(apply(Op::Round, a / b) + c, d, e), byte), 1});
    forms.push_back({Quantise, cast(clamp(apply(Op::Round, a * b) + c, d, e), byte), 1});
    forms.push_back(
        {byte == DType::U8 ? DequantiseU8 : DequantiseI8, (converted(byte) - b) * c, 1});
  }
  forms.insert(forms.end(),
               {{Mish, a * apply(Op::Tanh, apply(Op::Softplus, a))},
                {TanhGelu, a * b * (apply(Op::Tanh, (a + a * a * a * c) * d) + 1), 1},
                {Silu, a * apply(Op::Sigmoid, a)},
                {Swish, a * apply(Op::Sigmoid, a * b), 1},
                {HardSwish, a * clamp(a * b + c, d, e), 1},
                {Rescale, converted(DType::I32) * b + c},
                {Leak, select(a < 0, a * b, a)},
                {ExpOfDifference, apply(Op::Exp, a - b)},
                {Normalise, (a - b) * c * d + e},
                {SumOfProducts, a * b + c * d},
                {Clamp, clamp(a * b + c, d, e), 1},
                {MultiplyAdd, a * b + c},
                {Unnormalise, ((a + b) * c - d) * e, 1},
                {SubtractMultiply, (a - b) * c},
                {Within, (b <= a) & (a < c), 1},
                {IntegerOrZero, cast(select(operand(0, DType::Bool), b, zero), DType::I32)}});
  return forms;
}

// The second argument with which an operation changes nothing.
std::optional<double> neutral_argument(Op op) {
  switch (op) {
    case Op::Add: return -0.0;
    case Op::Sub: return 0;
    case Op::Mul: return 1;
    case Op::Min: return HUGE_VAL;
    case Op::Max: return -HUGE_VAL;
    default: return std::nullopt;
  }
}

class Matcher {
 public:
  Matcher(const Form& form, const Expr& root, const UseCounts& uses)
      : form_(form), root_(root), uses_(uses) {}

  std::optional<CompoundMatch> run() {
    if (!matches(form_.pattern, root_) || found_.operations < 2) return std::nullopt;
    const auto is_small_integer = [](double x) { return x == std::round(x) && std::abs(x) < 1024; };
    const bool quantises = is_eight_bit(form_.pattern->type);
    if (quantises && !std::ranges::all_of(std::span(found_.numbers).last(3), is_small_integer))
      return std::nullopt;
    const double step = found_.numbers[1];
    if (form_.kind == Compound::QuantiseQuotient && (step < 0x1p-64 || step > 0x1p64))
      return std::nullopt;
    CompoundMatch match{form_.kind};
    for (int slot = 0; slot < found_.operands; ++slot)
      match.operands.push_back(slot < form_.first_constant
                                   ? *found_.parts[slot]
                                   : number(found_.numbers[slot], DType::F32));
    return match;
  }

 private:
  struct Found {
    std::array<const Expr*, MapCall::kMostOperands> parts{};
    std::array<double, MapCall::kMostOperands> numbers{};
    int operands = 0;
    int operations = 0;
  };

  bool is_constant(const Expr& pattern) const {
    return pattern->op == Op::Operand && pattern->slot >= form_.first_constant;
  }

  bool is_shared(const Expr& x) const {
    const auto uses = uses_.find(x->fingerprint);
    return x != root_ && uses != uses_.end() && uses->second > 1;
  }

  bool bind(const Expr& pattern, std::optional<double> value) {
    if (!value || std::isnan(*value)) return false;
    found_.numbers[pattern->slot] = *value;
    found_.operands = std::max(found_.operands, pattern->slot + 1);
    return true;
  }

  bool bind(const Expr& pattern, const Expr& x) {
    if (is_constant(pattern)) return bind(pattern, x.number());
    const Expr*& part = found_.parts[pattern->slot];
    if (!part) part = &x;
    found_.operands = std::max(found_.operands, pattern->slot + 1);
    return *part == x;
  }

  // An operation with a constant may be missing from `x`.
  bool matches(const Expr& pattern, const Expr& x) {
    if (pattern->type != x->type) return false;
    if (pattern->op == Op::Operand) return bind(pattern, x);
    if (pattern->op == Op::Constant) return pattern.number() == x.number();
    const Found before = found_;
    for (const bool swaps : {false, true}) {
      if (matches_operation(pattern, x, swaps) && !is_shared(x)) {
        ++found_.operations;
        return true;
      }
      found_ = before;
    }
    return is_binary(pattern->op) && is_constant(pattern[1]) &&
           bind(pattern[1], neutral_argument(pattern->op)) && matches(pattern[0], x);
  }

  bool matches_operation(const Expr& pattern, const Expr& x, bool swaps) {
    if (swaps && x->op != Op::Add && x->op != Op::Mul) return false;
    if (x->op == Op::Div && exact_inverse(x[1]))
      return pattern->op == Op::Mul && is_constant(pattern[1]) &&
             bind(pattern[1], exact_inverse(x[1])) && matches(pattern[0], x[0]);
    if (pattern->op != x->op || pattern->stored != x->stored) return false;
    for (size_t i = x->args.size(); i-- > 0;)
      if (!matches(pattern[i], x[swaps ? 1 - i : i])) return false;
    return true;
  }

  const Form& form_;
  const Expr& root_;
  const UseCounts& uses_;
  Found found_;
};

}  // namespace

std::optional<CompoundMatch> match_compound(const Expr& x, const UseCounts& uses) {
  static const std::vector<Form> kForms = make_forms();
  for (const Form& form : kForms)
    if (std::optional<CompoundMatch> match = Matcher(form, x, uses).run()) return match;
  return std::nullopt;
}

std::optional<double> exact_inverse(const Expr& divisor) {
  const std::optional<double> value = divisor.number();
  int exponent = 0;
  if (!value || std::frexp(*value, &exponent) != 0.5 || std::abs(exponent) >= 100)
    return std::nullopt;
  return 1 / *value;
}

}  // namespace keel::core::cpu
