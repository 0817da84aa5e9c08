// A reduction over a whole image needs all of it at once. One over each line, and then another over
// those results, can be done band by band, and keeps more of a GPU busy.
#include <algorithm>
#include <numeric>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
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

std::optional<Split> split_of(Axes axes, const Shape& shape) {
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

// Lines' totals are not rounded to 16 bits.
Value reduce(Value x, Op combine, const Axes& axes, bool mean) {
  return x.builder().add(Reduce(combine, axes, mean), {cast(x, compute_type(x.dtype()))});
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

// A row that is the flattened axes of an image is those axes.
std::pair<Value, Axes> unflattened(Value x, const Axes& axes) {
  const auto* view = x.as<View>();
  if (!view || axes != Axes{x.rank() - 1}) return {x, axes};
  const Shape image = x.input(0).shape();
  if (image.size() <= x.rank() || !view->is_reshape_of(image) ||
      !std::equal(view->shape.begin(), view->shape.end() - 1, image.begin()))
    return {x, axes};
  Axes trailing(image.size() - axes[0]);
  std::iota(trailing.begin(), trailing.end(), axes[0]);
  return {x.input(0), trailing};
}

Value reduced(const Reduce& whole, Value input, const TensorType& result) {
  const auto [x, axes] = unflattened(input, whole.axes);
  const std::optional<Split> split = split_of(axes, x.shape());
  if (!split || (whole.mean && !is_float(result.dtype))) return {};
  const Value lines = reduce(x, whole.combine, split->along, false);
  Value total = reduce(lines, whole.combine, split->lines, false);
  if (whole.mean) {
    // One division, so that a mean is exact wherever the sum and the quotient are.
    Dim length = 1;
    for (const size_t axis : axes) length = length * x.shape()[axis];
    total = map([&](const Expr& sum) { return sum / cast(index_value(length), sum->type); }, total);
  }
  total = cast(total, result.dtype);
  return x == input ? total : reshape(total, result.shape);
}

}  // namespace

Graph split_long_rows(const Graph& graph) {
  return Rewrite::run(graph, [](Rewrite&, const Node& node, const Values& inputs) -> Value {
    if (const auto* whole = node.as<Reduce>()) return reduced(*whole, inputs[0], node.type);
    const auto* norm = node.as<Norm>();
    const std::optional<Split> split = norm ? split_of(norm->axes, node.type.shape) : std::nullopt;
    return split ? normalised(inputs[0], *norm, *split) : Value();
  });
}

}  // namespace keel::core
