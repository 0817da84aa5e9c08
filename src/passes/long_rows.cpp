// A reduction over a whole image needs all of it at once. One over each line, and then another over
// those results, can be done band by band, and keeps more of a GPU busy.
#include <algorithm>

#include "graph/elementwise.h"
#include "graph/primitives/row.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr int64_t kShortestSplit = 4096;

// The row's axes.
struct Split {
  Axes lines;
  Axes along;
};

std::optional<Split> split_of(const RowPrimitive& row, const Shape& shape) {
  Axes axes = row.axes;
  std::erase_if(axes, [&](size_t axis) { return shape[axis].is(1); });
  Dim length = 1;
  for (const size_t axis : axes) length = length * shape[axis];
  if (axes.size() < 2 || length.value().value_or(kShortestSplit) < kShortestSplit)
    return std::nullopt;
  // An image's lines are its last axis but one, whatever else is reduced.
  const auto lines = axes.end() - 2;
  Split split{{*lines}, {axes.begin(), lines}};
  split.along.push_back(axes.back());
  return split;
}

Value reduce(Value x, Op combine, const Axes& axes, bool mean) {
  const Value total = x.builder().add(Reduce(combine, axes, mean), {x});
  if (is_half(total.dtype()) && !total.constant()) x.builder().store_as(total, DType::F32);
  return total;
}

Value mean(Value x, const Axes& axes) { return reduce(x, Op::Add, axes, true); }

Value squared_distance(Value x, Value centre) {
  return map_all(
      {x, centre}, [](std::span<const Expr> v) { return (v[0] - v[1]) * (v[0] - v[1]); },
      compute_type(x.dtype()));
}

// The variance is that within lines plus that between them, so one pass over `x` gives both.
Value normalised(Value x, const Norm& norm, const Split& split) {
  const Value zero = scalar(x.builder(), 0, compute_type(x.dtype()));
  const Value line_mean = norm.centred ? mean(x, split.along) : zero;
  const Value centre = norm.centred ? mean(line_mean, split.lines) : zero;
  const Value within = mean(squared_distance(x, line_mean), split.along);
  const Value variance = mean(within + squared_distance(line_mean, centre), split.lines);
  const Value scale =
      map([&](const Expr& v) { return 1 / apply(Op::Sqrt, v + norm.epsilon); }, variance);
  return map([](const Expr& v, const Expr& c, const Expr& s) { return (v - c) * s; }, x, centre,
             scale);
}

}  // namespace

Graph split_long_rows(const Graph& graph) {
  return Rewrite::run(graph, [](Rewrite&, const Node& node, const Values& inputs) -> Value {
    const auto* row = node.as<RowPrimitive>();
    const std::optional<Split> split = row ? split_of(*row, inputs[0].shape()) : std::nullopt;
    if (!split) return {};
    if (const auto* norm = node.as<Norm>()) return normalised(inputs[0], *norm, *split);
    const auto* whole = node.as<Reduce>();
    if (!whole || (whole->mean && !is_float(node.type.dtype))) return {};
    const Value lines = reduce(inputs[0], whole->combine, split->along, whole->mean);
    return cast(reduce(lines, whole->combine, split->lines, whole->mean), node.type.dtype);
  });
}

}  // namespace keel::core
