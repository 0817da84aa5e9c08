#include "passes/norms.h"

#include <algorithm>
#include <array>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/row.h"
#include "passes/passes.h"
#include "passes/view_axes.h"

namespace keel::core {
namespace {

bool is_operand(const Expr& x) { return x->op == Op::Operand; }

// The two tensors of a Map that is `op` of them and nothing else.
std::optional<std::pair<Value, Value>> operands_of(Op op, const Map* map, const Values& inputs) {
  if (!map || map->formula->op != op) return std::nullopt;
  const Expr& x = map->formula;
  if (!is_operand(x[0]) || !is_operand(x[1])) return std::nullopt;
  return std::pair{inputs[x[0]->slot], inputs[x[1]->slot]};
}

std::optional<std::pair<Value, Value>> operands_of(Op op, Value x) {
  return operands_of(op, x.as<Map>(), inputs_of(x));
}

const Reduce* as_mean(Value x) {
  const auto* reduce = x.as<Reduce>();
  return reduce && reduce->mean ? reduce : nullptr;
}

// d / sqrt(mean(d * d) + epsilon), or d times the reciprocal of that root. d may be x - mean(x).
Value recognise_standardising(Value deviation, Value scale, bool reciprocal) {
  const auto* map = scale.as<Map>();
  if (!map || inputs_of(scale).size() != 1) return {};
  Expr root = map->formula;
  if (reciprocal && (root->op != Op::Div || !root[0].is(1))) return {};
  if (reciprocal) root = Expr(root[1]);
  if (root->op != Op::Sqrt || root[0]->op != Op::Add) return {};
  const size_t floor = root[0][0].number() ? 0 : 1;
  if (!root[0][floor].number() || !is_operand(root[0][1 - floor])) return {};

  const Value variance = scale.input(0);
  if (!as_mean(variance)) return {};
  const Axes axes = as_mean(variance)->axes;
  if (operands_of(Op::Mul, variance.input(0)) != std::pair{deviation, deviation}) return {};
  const auto parts = operands_of(Op::Sub, deviation);
  const bool centred = parts && as_mean(parts->second) && as_mean(parts->second)->axes == axes &&
                       parts->second.input(0) == parts->first;
  Builder& builder = deviation.builder();
  for (const Value& part : {scale, variance}) builder.absorb_origins(part);
  if (centred) builder.absorb_origins(parts->second);
  return builder.add(Norm(axes, *root[0][floor].number(), centred),
                     {centred ? parts->first : deviation});
}

// Any formula of x and of the sum or mean of its squares along one short axis, such as
// x / max(|x|, epsilon).
Value recognise_scaling(const Map& map, const Values& inputs, size_t slot) {
  constexpr int64_t kLongestRow = 4096;
  const Value x = inputs[slot];
  Value sum = inputs[1 - slot];
  if (const auto* view = sum.as<View>(); view && view->is_broadcast_of(sum.input(0).shape()))
    sum = sum.input(0);
  Expr scale = operand(0, sum.dtype());
  if (const auto* unary = sum.as<Map>(); unary && inputs_of(sum).size() == 1 &&
                                         unary->reads_only_operands() &&
                                         sum.input(0).shape() == sum.shape()) {
    scale = unary->formula;
    sum = sum.input(0);
  }
  const auto* reduce = sum.as<Reduce>();
  if (!reduce || reduce->combine != Op::Add || reduce->axes.size() != 1 || !is_float(x.dtype()) ||
      x.type() != map.result || !map.reads_only_operands() || map.can_fault() ||
      operands_of(Op::Mul, sum.input(0)) != std::pair{x, x})
    return {};
  const int64_t length = x.shape()[reduce->axes[0]].value().value_or(kLongestRow + 1);
  if (length > kLongestRow) return {};

  Expr squares = operand(1, x.dtype());
  if (reduce->mean) squares = squares / static_cast<double>(length);
  std::array operands{operand(0, x.dtype()), with_operands(scale, {&squares, 1})};
  if (slot == 1) std::swap(operands[0], operands[1]);
  Norm norm(reduce->axes, 0, /*subtract_mean=*/false);
  norm.formula = with_operands(map.formula, operands);
  x.builder().absorb_origins(sum);
  return x.builder().add(norm, {x});
}

struct ViewedNorm {
  Value result;         // Where the View's conditions fail, it has any value.
  size_t row_axis = 0;  // Before the View.
};

// `x` may be a Norm, or Maps of one whose other operands vary only along the row, as a gain does.
std::optional<ViewedNorm> norm_of_view(Rewrite& rewrite, const View& view, Value x, int depth = 0) {
  constexpr int kMostMaps = 4;
  Builder& builder = rewrite.builder();
  if (const auto* found = rewrite.sole<Norm>(x); found && found->axes.size() == 1) {
    Norm norm = *found;
    const size_t row_axis = norm.axes[0];
    const std::optional<size_t> kept = axis_kept_whole(view, x.shape(), row_axis);
    if (!kept) return std::nullopt;
    norm.axes = {*kept};
    builder.absorb_origins(x);
    return ViewedNorm{builder.add(norm, {builder.add(view, {x.input(0)})}), row_axis};
  }
  const auto* map = rewrite.sole<Map>(x);
  Values inputs = inputs_of(x);
  const auto first = std::ranges::find(inputs, x.shape(), &Value::shape);
  if (!map || !map->reads_only_operands() || map->can_fault() || first == inputs.end() ||
      depth == kMostMaps)
    return std::nullopt;
  const Expr formula = map->formula;
  const auto is_constant = [](Value input) { return input.constant() != nullptr; };
  if (std::ranges::count_if(inputs, is_constant) + 1 != std::ssize(inputs)) return std::nullopt;
  std::optional<ViewedNorm> inner = norm_of_view(rewrite, view, *first, depth + 1);
  if (!inner) return std::nullopt;
  for (Value& input : inputs) {
    if (&input == &*first) continue;
    const Index at = broadcast_index(view.source, input.shape());
    const auto is_off_row = [&](const Dim& index) {
      return !index.is(0) && index != view.source[inner->row_axis];
    };
    if (std::ranges::any_of(at, is_off_row)) return std::nullopt;
    input = broadcastable_view(input, view.shape, at);
  }
  *first = inner->result;
  builder.absorb_origins(x);
  inner->result = builder.add(Map({x.dtype(), view.shape}, formula), inputs);
  return inner;
}

}  // namespace

Value recognise_norm(const Map& map, const Values& inputs) {
  Value norm;
  if (const auto ratio = operands_of(Op::Div, &map, inputs))
    norm = recognise_standardising(ratio->first, ratio->second, false);
  if (const auto factors = operands_of(Op::Mul, &map, inputs)) {
    norm = recognise_standardising(factors->first, factors->second, true);
    if (!norm) norm = recognise_standardising(factors->second, factors->first, true);
  }
  for (size_t slot = 0; !norm && inputs.size() == 2 && slot < 2; ++slot)
    norm = recognise_scaling(map, inputs, slot);
  return norm;
}

Value view_before_norm(Rewrite& rewrite, const View& view, Value x) {
  constexpr double kMostGrowth = 1.5;
  if (view.is_reshape_of(x.shape()) ||
      typical(product(view.shape)) > kMostGrowth * typical(product(x.shape())))
    return {};
  const std::optional<ViewedNorm> moved = norm_of_view(rewrite, view, x);
  if (!moved || view.conditions.empty()) return moved ? moved->result : Value();
  Expr valid = truth(true);
  for (const Dim& condition : view.conditions) valid = valid & nonnegative(condition);
  const Expr element = operand(0, x.dtype());
  return x.builder().add(
      Map(moved->result.type(), select(valid, element, number(0, element->type))), {moved->result});
}

}  // namespace keel::core
