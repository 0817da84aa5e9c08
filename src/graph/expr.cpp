#include "graph/expr.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "graph/dim_bounds.h"

namespace keel::core {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 40;

bool is_constant(const Expr& x) { return x->op == Op::Constant; }

// Arithmetic on sizes stays symbolic. Sizes are taken not to wrap, also as int32.
std::optional<Expr> fold_sizes(Op op, const Expr& left, const Expr& right) {
  const std::optional<Dim> a = left.dim();
  const std::optional<Dim> b = right.dim();
  const auto modest = [](const Dim& x) {
    return x.constant() >= -Dim::kMaxExtent && x.constant() <= Dim::kMaxExtent;
  };
  if (!a || !b || !modest(*a) || !modest(*b)) return std::nullopt;
  const auto result = [&](const Dim& x) { return cast(index_value(x), left->type); };
  const bool floors = provably_nonnegative(*a) && provably_less(0, *b);
  switch (op) {
    case Op::Add: return result(*a + *b);
    case Op::Sub: return result(*a - *b);
    case Op::Mul: return result(*a * *b);
    case Op::Min: return result(min(*a, *b));
    case Op::Max: return result(max(*a, *b));
    case Op::Div: return floors ? std::optional(result(floor_div(*a, *b))) : std::nullopt;
    case Op::Rem: return floors ? std::optional(result(mod(*a, *b))) : std::nullopt;
    case Op::Less: return nonnegative(*b - *a - 1);
    case Op::LessEqual: return nonnegative(*b - *a);
    case Op::Equal: return nonnegative(*b - *a) & nonnegative(*a - *b);
    default: return std::nullopt;
  }
}

// Identities that hold for every value, but for the sign of a zero.
std::optional<Expr> fold_identities(Op op, const Expr& a, const Expr& b) {
  const bool logical = a->type == DType::Bool;
  if (logical && (op == Op::And || op == Op::Or)) {
    const bool absorbing = op == Op::Or;
    if (a.is(absorbing) || b.is(!absorbing) || a == b) return a;
    if (b.is(absorbing) || a.is(!absorbing)) return b;
  }
  if ((op == Op::Add || op == Op::Sub) && b.is(0)) return a;
  if ((op == Op::Mul || op == Op::Div || op == Op::Pow) && b.is(1)) return a;
  if ((op == Op::Add && a.is(0)) || (op == Op::Mul && a.is(1))) return b;
  if (op == Op::Pow && b.is(2)) return a * a;
  if (op == Op::Pow && b.is(3)) return a * a * a;
  return std::nullopt;
}

void require_defined(Op op, DType type) {
  if (!is_defined_for(op, type))
    fail(Code::InvalidModel, "{} is not defined for {} tensors", name_of(op), type);
}

Expr refold(ExprNode node) {
  const std::vector<Expr>& args = node.args;
  if (is_unary(node.op)) return apply(node.op, args[0]);
  if (is_binary(node.op)) return apply(node.op, args[0], args[1]);
  if (node.op == Op::Index) return index_value(node.dim);
  if (node.op == Op::NonNegative) return nonnegative(node.dim);
  if (node.op == Op::Cast) return cast(args[0], node.stored);
  if (node.op == Op::Select) return select(args[0], args[1], args[2]);
  if (node.op == Op::Load && args[0].is(0)) return number(0, node.type);
  return Expr(std::move(node));
}

void visit_new(const Expr& x, std::set<Fingerprint>& seen,
               const std::function<void(const Expr&)>& visit) {
  if (!seen.insert(x->fingerprint).second) return;
  for (const Expr& arg : x->args) visit_new(arg, seen, visit);
  visit(x);
}

}  // namespace

Expr::Expr(ExprNode node) {
  check_cancelled();
  Fingerprint print{static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.type)};
  print = print.with(node.constant.integer()).with(node.slot).with(node.dim.fingerprint());
  print = print.with(static_cast<uint64_t>(node.stored)).with(static_cast<uint64_t>(node.combine));
  for (const Dim& variable : node.variables) print = print.with(variable.fingerprint());
  node.size = 1;
  node.has_symbols = node.dim.has_symbols();
  for (const Expr& arg : node.args) {
    print = print.with(arg->fingerprint);
    node.has_symbols |= arg->has_symbols;
    node.size = std::min(node.size + arg->size, kLargestSize);
  }
  node.fingerprint = print;
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

const Expr& Expr::operator[](size_t arg) const { return node_->args[arg]; }

std::optional<double> Expr::number() const {
  if (!is_constant(*this)) return std::nullopt;
  return to_real(node_->constant, node_->type);
}

std::optional<Dim> Expr::dim() const {
  if (node_->type != DType::I64 && node_->type != DType::I32) return std::nullopt;
  if (is_constant(*this)) return node_->constant.integer();
  const Expr& inner = node_->op == Op::Cast ? (*this)[0] : *this;
  return inner->op == Op::Index ? std::optional(inner->dim) : std::nullopt;
}

bool Expr::operator==(const Expr& other) const {
  return node_ && other.node_ ? node_->fingerprint == other->fingerprint : node_ == other.node_;
}

Expr constant(Scalar value, DType type) {
  return Expr({.op = Op::Constant, .type = compute_type(type), .constant = value});
}

Expr number(double value, DType type) {
  return constant(from_real(value, compute_type(type)), type);
}

Expr operand(int slot, DType type) {
  return Expr({.op = Op::Operand, .type = compute_type(type), .slot = slot});
}

Expr index_value(const Dim& x) {
  if (x.value()) return constant(Scalar::of_integer(x.constant()), DType::I64);
  return Expr({.op = Op::Index, .type = DType::I64, .dim = x});
}

Expr nonnegative(const Dim& x) {
  if (provably_nonnegative(x)) return truth(true);
  if (provably_less(x, 0)) return truth(false);
  return Expr({.op = Op::NonNegative, .type = DType::Bool, .dim = same_sign(x)});
}

Expr cast(const Expr& x, DType to) {
  if (x->type == to) return x;
  if (is_constant(x)) return constant(convert(x->constant, x->type, to), to);
  if (x->op == Op::Cast && x.dim()) return cast(x[0], to);
  return Expr({.op = Op::Cast, .type = compute_type(to), .args = {x}, .stored = to});
}

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  if (condition->type != DType::Bool)
    fail(Code::InvalidModel, "a condition must be bool, not {}", condition->type);
  if (yes->type != no->type)
    fail(Code::InvalidModel, "operands of types {} and {} do not match", yes->type, no->type);
  if (condition.is(1) || yes == no) return yes;
  if (condition.is(0)) return no;
  return Expr({.op = Op::Select, .type = yes->type, .args = {condition, yes, no}});
}

Expr apply(Op op, const Expr& x) {
  require_defined(op, x->type);
  const DType type = result_of(op, x->type);
  if (is_constant(x)) return constant(compute(op, x->type, x->constant), type);
  if (const auto size = x.dim(); size && op == Op::Neg) return cast(index_value(-*size), x->type);
  return Expr({.op = op, .type = type, .args = {x}});
}

Expr apply(Op op, const Expr& a, const Expr& b) {
  if (a->type != b->type)
    fail(Code::InvalidModel, "operands of types {} and {} do not match", a->type, b->type);
  require_defined(op, a->type);
  const DType type = result_of(op, a->type);
  if (is_constant(a) && is_constant(b))
    return constant(compute(op, a->type, a->constant, b->constant), type);
  if (const auto folded = fold_sizes(op, a, b)) return *folded;
  if (const auto folded = fold_identities(op, a, b)) return *folded;
  return Expr({.op = op, .type = type, .args = {a, b}});
}

Expr combine(Op op, const ExprOrNumber& a, const ExprOrNumber& b) {
  return apply(op, a.expr ? a.expr : number(a.value, b.expr->type),
               b.expr ? b.expr : number(b.value, a.expr->type));
}

Expr Rewriter::operator()(const Expr& x) {
  if (const auto seen = done_.find(x->fingerprint); seen != done_.end()) return seen->second;
  ExprNode node = *x.node();
  for (Expr& arg : node.args) arg = (*this)(arg);
  if (sizes_) {
    node.dim = (*sizes_)(node.dim);
    node.variables = (*sizes_)(node.variables);
    // A variable whose extent has become 1 is the number 0, and needs no loop.
    std::erase(node.variables, Dim(0));
  }
  const Expr rebuilt = refold(std::move(node));
  return done_[x->fingerprint] = rule_ ? rule_(rebuilt) : rebuilt;
}

Expr with_operands(const Expr& x, std::span<const Expr> operands) {
  // Folding can bring up an operand that is already a replacement, so the rule cannot be used.
  std::map<Fingerprint, Expr> done;
  const std::function<Expr(const Expr&)> replace = [&](const Expr& part) {
    if (part->op == Op::Operand) return operands[part->slot];
    if (const auto seen = done.find(part->fingerprint); seen != done.end()) return seen->second;
    ExprNode node = *part.node();
    for (Expr& arg : node.args) arg = replace(arg);
    return done[part->fingerprint] = refold(std::move(node));
  };
  return replace(x);
}

void for_each_node(const std::vector<Expr>& roots, const std::function<void(const Expr&)>& visit) {
  std::set<Fingerprint> seen;
  for (const Expr& root : roots) visit_new(root, seen, visit);
}

Scalar evaluate(const Expr& x, const Bindings& bindings, const Point& at,
                std::span<const Scalar> operands) {
  const auto arg = [&](size_t i) { return evaluate(x[i], bindings, at, operands); };
  switch (x->op) {
    case Op::Constant: return x->constant;
    case Op::Operand: return operands[x->slot];
    case Op::Index: return Scalar::of_integer(bindings(x->dim, at));
    case Op::NonNegative: return Scalar::of_integer(bindings(x->dim, at) >= 0);
    case Op::Cast: return convert(arg(0), x[0]->type, x->stored);
    case Op::Select: return arg(arg(0).integer() ? 1 : 2);
    default: return compute(x->op, x[0]->type, arg(0), is_binary(x->op) ? arg(1) : Scalar());
  }
}

}  // namespace keel::core
