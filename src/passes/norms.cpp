#include "passes/norms.h"

#include <algorithm>
#include <array>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/row.h"
#include "passes/operands.h"
#include "passes/passes.h"
#include "passes/views.h"

namespace keel::core {
namespace {

bool is_operand(const Expr& x) { return x->op == Op::Operand; }

const Reduce* as_mean(Value x) {
  const auto* reduce = x.as<Reduce>();
  return reduce && reduce->mean ? reduce : nullptr;
}

// Whether the two are the same mean, which a model may take twice.
bool is_same_mean(Value a, Value b) {
  return as_mean(a) && as_mean(b) && as_mean(a)->axes == as_mean(b)->axes &&
         a.input(0) == b.input(0);
}

// sqrt(mean(d * d) + epsilon), where d may be x - mean(x).
struct Deviation {
  Value root;
  Value d;
  Value x;
  Value centre;  // Null if d is x.
  double epsilon = 0;

  // `root` is that, or its reciprocal.
  static std::optional<Deviation> of(Value root, bool reciprocal) {
    const auto* map = root.as<Map>();
    if (!map || inputs_of(root).size() != 1) return std::nullopt;
    Expr f = map->formula;
    if (reciprocal && (f->op != Op::Div || !f[0].is(1))) return std::nullopt;
    if (reciprocal) f = Expr(f[1]);
    if (f->op != Op::Sqrt || f[0]->op != Op::Add) return std::nullopt;
    const size_t floor = f[0][0].number() ? 0 : 1;
    const Value variance = root.input(0);
    if (!f[0][floor].number() || !is_operand(f[0][1 - floor]) || !as_mean(variance))
      return std::nullopt;
    const auto squared = operands_of(Op::Mul, variance.input(0));
    if (!squared || squared->first != squared->second) return std::nullopt;
    const Value d = squared->first;
    const auto parts = operands_of(Op::Sub, d);
    const bool centred = parts && as_mean(parts->second) &&
                         parts->second.input(0) == parts->first &&
                         as_mean(parts->second)->axes == as_mean(variance)->axes;
    return Deviation{root, d, centred ? parts->first : d, centred ? parts->second : Value(),
                     *f[0][floor].number()};
  }

  bool is_of(Value difference) const {
    const auto parts = operands_of(Op::Sub, difference);
    return difference == d ||
           (centre && parts && parts->first == x && is_same_mean(parts->second, centre));
  }

  Value norm() const {
    for (const Value& part : {root, root.input(0), centre})
      if (part) x.builder().absorb_origins(part);
    return x.builder().add(Norm(as_mean(root.input(0))->axes, epsilon, static_cast<bool>(centre)),
                           {x});
  }
};

// d over its deviation, or d times the reciprocal of that.
Value recognise_standardising(Value d, Value scale, bool reciprocal) {
  const std::optional<Deviation> deviation = Deviation::of(scale, reciprocal);
  return deviation && deviation->is_of(d) ? deviation->norm() : Value();
}

// Whether `x` is minus the mean, times `factor`.
bool is_negated_mean(Value x, Value centre, Value factor) {
  const Value negated = other_operand(Op::Mul, x, factor);
  return negated && negated.as<Map>() &&
         negated.as<Map>()->formula == -operand(0, negated.dtype()) &&
         is_same_mean(negated.input(0), centre);
}

// x * factor + (beta - mean * factor), where the factor is gamma over the deviation. That is how
// TensorFlow applies the moments of any norm. It may have no gamma or no beta.
Value recognise_scale_and_shift(Value x, Value factor, Value shift) {
  std::optional<Deviation> deviation = Deviation::of(factor, true);
  Value gamma;
  if (const auto both = operands_of(Op::Mul, factor); both && !deviation) {
    gamma = both->first.constant() ? both->first : both->second;
    deviation = Deviation::of(other_operand(Op::Mul, factor, gamma), true);
  }
  if (!deviation || deviation->x != x || !deviation->centre) return {};
  Value beta;
  if (const auto difference = operands_of(Op::Sub, shift)) {
    const Value mean = other_operand(Op::Mul, difference->second, factor);
    if (!mean || !is_same_mean(mean, deviation->centre)) return {};
    beta = difference->first;
  } else {
    if (const auto sum = operands_of(Op::Add, shift)) {
      beta = sum->first.constant() ? sum->first : sum->second;
      shift = other_operand(Op::Add, shift, beta);
    }
    if (!is_negated_mean(shift, deviation->centre, factor)) return {};
  }
  const Value scaled = gamma ? deviation->norm() * gamma : deviation->norm();
  return beta ? scaled + beta : scaled;
}

Value recognise_scale_and_shift(Value scaled, Value shift) {
  const auto factors = operands_of(Op::Mul, scaled);
  if (!factors) return {};
  const Value norm = recognise_scale_and_shift(factors->first, factors->second, shift);
  return norm ? norm : recognise_scale_and_shift(factors->second, factors->first, shift);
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
  if (const auto terms = operands_of(Op::Add, &map, inputs)) {
    norm = recognise_scale_and_shift(terms->first, terms->second);
    if (!norm) norm = recognise_scale_and_shift(terms->second, terms->first);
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
