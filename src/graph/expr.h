// Scalar expressions: what a Map computes, and the body of every generated kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/scalar.h"
#include "graph/bindings.h"
#include "graph/dim.h"
#include "graph/scalar_op.h"

namespace keel::core {

struct ExprNode;

// An immutable expression. Its type is a compute type, so never a 16-bit float. Constructors fold
// what they can: constants, and integer arithmetic on sizes.
class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode* node() const { return node_.get(); }
  const Expr& operator[](size_t arg) const;

  // The value of a constant, as a real number.
  std::optional<double> number() const;
  bool is(double value) const { return number() == value; }
  // An integer expression as a size, if it is one.
  std::optional<Dim> dim() const;
  // The same structure.
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::Constant;
  DType type = DType::F32;
  std::vector<Expr> args;
  Scalar constant;
  int slot = 0;               // Which operand, input or fault.
  Dim dim;                    // Of Index, NonNegative and Load.
  DType stored = DType::F32;  // What a Load reads, or a Cast rounds to.
  Op combine = Op::Add;       // Of Fold and Across.
  Index variables;            // Of Fold, outermost first; each is a variable atom.
  bool has_symbols = false;
  int64_t size = 1;  // Nodes if written out as a tree, saturating.
  Fingerprint fingerprint;
};

Expr constant(Scalar value, DType type);
Expr number(double value, DType type);
inline Expr truth(bool value) { return number(value, DType::Bool); }
Expr operand(int slot, DType type);
Expr index_value(const Dim& x);
Expr nonnegative(const Dim& x);
Expr cast(const Expr& x, DType to);
Expr select(const Expr& condition, const Expr& yes, const Expr& no);
Expr apply(Op op, const Expr& x);
Expr apply(Op op, const Expr& a, const Expr& b);

inline Expr real_value(const Dim& x) { return cast(index_value(x), DType::F32); }

// An expression, or a number that takes the type of the expression it meets.
struct ExprOrNumber {
  ExprOrNumber(Expr x) : expr(std::move(x)) {}
  ExprOrNumber(double x) : value(x) {}
  Expr expr;
  double value = 0;
};

Expr combine(Op op, const ExprOrNumber& a, const ExprOrNumber& b);

// Templates, so that a conversion cannot make these apply to two plain numbers.
template <typename A, typename B>
concept ExprOperands = (std::same_as<A, Expr> && std::convertible_to<B, ExprOrNumber>) ||
                       (std::same_as<B, Expr> && std::convertible_to<A, ExprOrNumber>);

#define KEEL_BINARY(name, op, first, second) \
  template <typename A, typename B>          \
    requires ExprOperands<A, B>              \
  Expr name(const A& a, const B& b) {        \
    return combine(Op::op, first, second);   \
  }
KEEL_BINARY(operator+, Add, a, b)
KEEL_BINARY(operator-, Sub, a, b)
KEEL_BINARY(operator*, Mul, a, b)
KEEL_BINARY(operator/, Div, a, b)
KEEL_BINARY(operator&, And, a, b)
KEEL_BINARY(operator|, Or, a, b)
KEEL_BINARY(operator<, Less, a, b)
KEEL_BINARY(operator>, Less, b, a)
KEEL_BINARY(operator<=, LessEqual, a, b)
KEEL_BINARY(operator>=, LessEqual, b, a)
KEEL_BINARY(equal, Equal, a, b)
KEEL_BINARY(minimum, Min, a, b)
KEEL_BINARY(maximum, Max, a, b)
KEEL_BINARY(power, Pow, a, b)
#undef KEEL_BINARY

inline Expr operator-(const Expr& x) { return apply(Op::Neg, x); }
inline Expr operator~(const Expr& x) { return apply(Op::Not, x); }
inline Expr clamp(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high) {
  return combine(Op::Min, combine(Op::Max, x, low), high);
}
inline Expr within(const Dim& at, const Dim& extent) {
  return nonnegative(at) & nonnegative(extent - 1 - at);
}

// Rebuilds an expression from the leaves up, folding again. Shared parts stay shared.
class Rewriter {
 public:
  // Given each node once its arguments and sizes are rewritten; returns it or a replacement.
  using Rule = std::function<Expr(const Expr&)>;

  explicit Rewriter(Rule rule, std::optional<Substitution> sizes = std::nullopt)
      : rule_(std::move(rule)), sizes_(std::move(sizes)) {}
  explicit Rewriter(Substitution sizes) : sizes_(std::move(sizes)) {}

  Expr operator()(const Expr& x);

 private:
  Rule rule_;
  std::optional<Substitution> sizes_;
  std::map<Fingerprint, Expr> done_;
};

Expr with_operands(const Expr& x, std::span<const Expr> operands);

// Visits each distinct node once, arguments first.
void for_each_node(const std::vector<Expr>& roots, const std::function<void(const Expr&)>& visit);

// For expressions without Load, Check, Fold or Across. `at` gives the axis variables.
Scalar evaluate(const Expr& x, const Bindings& bindings, const Point& at = {},
                std::span<const Scalar> operands = {});

}  // namespace keel::core
