#include <cmath>
#include <numbers>

#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/operands.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

constexpr int64_t kLargestFormula = 256;

// One View, if `b` goes on along the axis where `a` ends. Otherwise null.
Value merge_slices(Value a, Value b, size_t axis) {
  const auto* first = a.as<View>();
  const auto* second = b.as<View>();
  if (!first || !second || a.input(0) != b.input(0) || !first->conditions.empty() ||
      !second->conditions.empty())
    return {};
  Shape shape = first->shape;
  shape[axis] = second->shape[axis];
  Index beyond = axis_variables(shape);
  beyond[axis] = beyond[axis] + first->shape[axis];
  if (shape != second->shape || Substitution::of_axes(beyond)(first->source) != second->source)
    return {};
  shape[axis] = shape[axis] + first->shape[axis];
  return view(a.input(0), shape,
              [&](const Index& at) { return Substitution::of_axes(at)(first->source); });
}

// Two parts that are one View in the other order are a roll of that. Along the last axis they stay
// apart, as each is then a run of neighbours.
Value as_roll(const Values& parts, size_t axis) {
  if (parts.size() != 2 || axis + 1 == parts[0].rank() || !parts[0].shape()[axis].value() ||
      !parts[1].shape()[axis].value() || parts[0].shape()[axis].is(0))
    return {};
  const Value whole = merge_slices(parts[1], parts[0], axis);
  if (!whole) return {};
  View roll(whole.shape(), axis_variables(whole.shape()));
  roll.source[axis] = mod(roll.source[axis] + parts[1].shape()[axis], roll.shape[axis]);
  const Value merged = merge_views(roll, whole);
  return merged ? merged : whole.builder().add(roll, {whole});
}

Value merge_parts(const Node& node, const Values& inputs) {
  const size_t axis = node.as<Concat>()->axis;
  Values parts;
  for (const Value& input : inputs) {
    if (const Value both = parts.empty() ? Value() : merge_slices(parts.back(), input, axis))
      parts.back() = both;
    else
      parts.push_back(input);
  }
  const Value result = parts.size() < inputs.size() ? concat(parts, axis) : as_roll(parts, axis);
  return result && result.shape() == node.type.shape ? result : Value();
}

// A product as a number times the factors that are not numbers.
struct Product {
  double number = 1;
  std::vector<Expr> factors;

  explicit Product(const Expr& x) { take(x); }
  void take(const Expr& x) {
    if (x.number()) {
      number *= *x.number();
    } else if (x->op == Op::Mul) {
      take(x[0]);
      take(x[1]);
    } else if (x->op == Op::Neg) {
      take(x[0]);
      number = -number;
    } else if (x->op == Op::Div && x[1].number()) {
      take(x[0]);
      number /= *x[1].number();
    } else {
      factors.push_back(x);
    }
  }
};

// Exporters write the constants in the tensor's own precision.
bool is_about(double value, double exact) { return std::fabs(value / exact - 1) < 2e-4; }

// x * (1 + erf(x / sqrt 2)) / 2, with the factors in any order. Keras has 1 - erf(-x / sqrt 2).
Expr recognise_gelu(const Expr& whole) {
  if (whole->op != Op::Mul && whole->op != Op::Div) return whole;
  const Product outer(whole);
  if (outer.number != 0.5 || outer.factors.size() != 2) return whole;
  for (const size_t first : {0, 1}) {
    const Expr& x = outer.factors[first];
    const Expr& sum = outer.factors[1 - first];
    const bool adds = sum->op == Op::Add && (sum[0].is(1) || sum[1].is(1));
    if (!adds && !(sum->op == Op::Sub && sum[0].is(1))) continue;
    const Expr& erf = sum[sum[0].is(1) ? 1 : 0];
    if (erf->op != Op::Erf) continue;
    const Product inner(erf[0]);
    if (inner.factors == std::vector{x} &&
        is_about(inner.number, (adds ? 1 : -1) / std::numbers::sqrt2))
      return apply(Op::Gelu, x);
  }
  return whole;
}

// x * clamp(x + 3, 0, 6) / 6, with the factors in any order, as Paddle and TensorFlow write it.
// ONNX's HardSwish does not divide.
Expr recognise_hard_swish(const Expr& whole) {
  if (whole->type != DType::F32 || (whole->op != Op::Mul && whole->op != Op::Div)) return whole;
  const Product outer(whole);
  if (static_cast<float>(outer.number) != 1.0F / 6 || outer.factors.size() != 2) return whole;
  for (const size_t first : {0, 1})
    if (const Expr& x = outer.factors[first]; outer.factors[1 - first] == clamp(x + 3, 0, 6))
      return x * clamp(x * (1.0 / 6) + 0.5, 0, 1);
  return whole;
}

Value merge_maps(Rewrite& rewrite, const Map& map, const Values& inputs) {
  Value source;
  Values absorbed;
  std::vector<Expr> operands;
  for (const Value& input : inputs) {
    if (input.shape() != map.result.shape) return {};
    const auto* inner = rewrite.sole<Map>(input);
    const bool absorbs = inner && inputs_of(input).size() == 1;
    const Value origin = absorbs ? input.input(0) : input;
    if (source && origin != source) return {};
    source = origin;
    operands.push_back(absorbs ? inner->formula : operand(0, input.dtype()));
    if (absorbs) absorbed.push_back(input);
  }
  if (absorbed.empty()) return {};
  const Expr formula = with_operands(map.formula, operands);
  if (formula->size > kLargestFormula) return {};
  for (const Value& input : absorbed) rewrite.builder().absorb_origins(input);
  return rewrite.builder().add(Map(map.result, recognise_hard_swish(recognise_gelu(formula))),
                               {source});
}

// `x` without the subtraction of its maximum along these axes, which a softmax does in any case.
Value unshifted(Value x, const Axes& axes) {
  const auto parts = operands_of(Op::Sub, x);
  const auto* top = parts ? parts->second.as<Reduce>() : nullptr;
  return top && top->combine == Op::Max && top->axes == axes &&
                 parts->second.input(0) == parts->first && parts->first.type() == x.type()
             ? parts->first
             : Value();
}

// e / sum(e), where e is exp(x - max(x)). Over an image it stays as it is: a tile must hold a
// Softmax's whole row, but only one line of a reduction.
Value recognise_softmax(const Map& map, const Values& inputs) {
  const auto ratio = operands_of(Op::Div, &map, inputs);
  if (!ratio) return {};
  const auto [e, total] = *ratio;
  const auto* sum = total.as<Reduce>();
  if (!sum || sum->combine != Op::Add || sum->mean || sum->axes.size() != 1 ||
      total.input(0) != e || !e.as<Map>() || !is_float(e.dtype()) ||
      e.as<Map>()->formula != apply(Op::Exp, operand(0, e.dtype())))
    return {};
  const Value x = unshifted(e.input(0), sum->axes);
  return x && x.type() == map.result ? x.builder().add(Softmax(sum->axes), {x}) : Value();
}

}  // namespace

Graph simplify(const Graph& graph) {
  return Rewrite::run(graph, [](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
    if (const auto* view = node.as<View>()) return merge_views(*view, inputs[0]);
    if (const auto* map = node.as<Map>()) {
      const Value softmax = recognise_softmax(*map, inputs);
      return softmax ? softmax : merge_maps(rewrite, *map, inputs);
    }
    if (const auto* softmax = node.as<Softmax>()) {
      const Value x = unshifted(inputs[0], softmax->axes);
      return x ? rewrite.builder().add(node.op, {x}) : x;
    }
    if (node.as<Concat>()) return merge_parts(node, inputs);
    return {};
  });
}

}  // namespace keel::core
