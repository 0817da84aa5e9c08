// A reduction over a whole image needs all of it at once. One over each line, and then another over
// those results, can be done band by band, and keeps more of a GPU busy.
#include <algorithm>
#include <numeric>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/flattened.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr int64_t kShortestSplit = 4096;
constexpr int64_t kShortestLine = 32;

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
  // The channels of a group stay apart in the first step, which then reads whole pixels.
  if (shape[axes.back()].value().value_or(kShortestLine) >= kShortestLine)
    return Split{{axes.begin(), axes.end() - 1}, {axes.back()}};
  // With short lines, the first step reduces every axis of the row but the last but one.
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

struct LineMoments {
  Value mean;
  Value variance;
};

// One kernel gives the means of x, of d and of d * d, stacked along a new axis, where d is the
// distance from the line's first element. That element is within sqrt(length) deviations of the
// mean, which bounds the cancellation in mean(d * d) - mean(d)^2.
LineMoments moments_in_one_pass(Value x, const Axes& along) {
  const Value values = insert_axis(x, 0);
  View start(values.shape(), axis_variables(values.shape()));
  Axes axes;
  for (const size_t axis : along) {
    axes.push_back(axis + 1);
    start.shape[axis + 1] = 1;
    start.source[axis + 1] = 0;
    start.conditions.push_back(x.shape()[axis] - 1);  // An empty line has no first element.
  }
  const Value first = x.builder().add(start, {values});
  TensorType type{compute_type(x.dtype()), values.shape()};
  type.shape[0] = 3;
  const Dim which = axis_variable(0, 3);
  const Expr value = operand(0, type.dtype);
  const Expr distance = value - operand(1, type.dtype);
  const Expr term = select(nonnegative(-which), value,
                           select(nonnegative(1 - which), distance, distance * distance));
  const Value means = mean(x.builder().add(Map(type, term), {values, first}), axes);
  return {pick(means, 0, 0),
          map([](const Expr& d, const Expr& squares) { return maximum(squares - d * d, 0); },
              pick(means, 0, 1), pick(means, 0, 2))};
}

LineMoments moments_of_lines(Value x, const Norm& norm, const Axes& along, const Target& target) {
  if (norm.centred && target.longest_shared_axis() >= 3 && x.rank() < kMaxRank)
    return moments_in_one_pass(x, along);
  const Value centre =
      norm.centred ? mean(x, along) : scalar(x.builder(), 0, compute_type(x.dtype()));
  return {centre, mean(squared_distance(x, centre), along)};
}

// The variance is that within lines plus that between them.
Value normalised(Value x, const Norm& norm, const Split& split, const Target& target) {
  const LineMoments lines = moments_of_lines(x, norm, split.along, target);
  const Value centre = norm.centred ? mean(lines.mean, split.lines) : lines.mean;
  const Value variance = mean(lines.variance + squared_distance(lines.mean, centre), split.lines);
  const Value scale =
      map([&](const Expr& v) { return 1 / apply(Op::Sqrt, v + norm.epsilon); }, variance);
  return map([](const Expr& v, const Expr& c, const Expr& s) { return (v - c) * s; }, x, centre,
             scale);
}

Value reduced(const Reduce& whole, Value x) {
  const std::optional<Split> split = split_of(whole.axes, x.shape());
  if (!split || (whole.mean && !is_float(x.dtype()))) return {};
  const Value lines = reduce(x, whole.combine, split->along, false);
  Value total = reduce(lines, whole.combine, split->lines, false);
  if (whole.mean) {
    // One division, so that a mean is exact wherever the sum and the quotient are.
    Dim length = 1;
    for (const size_t axis : whole.axes) length = length * x.shape()[axis];
    total = map([&](const Expr& sum) { return sum / cast(index_value(length), sum->type); }, total);
  }
  return total;
}

Value softmax_of(const Softmax& softmax, Value x, const Axes& axes) {
  const Value shifted = cast(x, compute_type(x.dtype())) - reduced(Reduce(Op::Max, axes), x);
  const Value sum = reduced(Reduce(Op::Add, axes), apply(Op::Exp, shifted));
  return softmax.logarithm ? shifted - apply(Op::Log, sum) : apply(Op::Exp, shifted) / sum;
}

// A row primitive over these axes of `x`. Null if they are too short to split.
Value by_lines(const Node& node, Value x, const Axes& axes, const Target& target) {
  const std::optional<Split> split = split_of(axes, x.shape());
  if (!split) return {};
  if (const auto* whole = node.as<Reduce>())
    return reduced(Reduce(whole->combine, axes, whole->mean), x);
  if (const auto* softmax = node.as<Softmax>()) return softmax_of(*softmax, x, axes);
  const Norm& norm = *node.as<Norm>();
  if (!norm.formula) return normalised(x, norm, *split, target);
  Value deviation = cast(x, compute_type(x.dtype()));
  if (norm.centred) deviation = deviation - reduced(Reduce(Op::Add, axes, true), x);
  return map_all({deviation, reduced(Reduce(Op::Add, axes), deviation * deviation)},
                 [&](std::span<const Expr> v) { return with_operands(norm.formula, v); });
}

Value split_row(const Node& node, Value x, const Target& target) {
  Axes axes = node.as<RowPrimitive>()->axes;
  const size_t first = axes.empty() ? 0 : axes.front();
  const bool is_flat =
      axes.size() == 1 && (has_few_channels_of_image(x, first) ||
                           (node.as<Reduce>() && x.as<View>() && first + 1 == x.rank()));
  const Shape sizes = is_flat ? flattened_sizes(x, first) : Shape();
  if (!sizes.empty() && x.rank() + sizes.size() <= kMaxRank) {
    x = unflatten(x, first, sizes);
    axes.resize(sizes.size());
    std::iota(axes.begin(), axes.end(), first);
  } else if (node.as<Softmax>()) {
    return {};
  }
  const Value result = by_lines(node, x, axes, target);
  return result ? reshape(cast(result, node.type.dtype), node.type.shape) : result;
}

// A large window's maximum is found one axis at a time, if the taps saved outweigh the stores.
Value separate(const Pool& pool, Value x, const Target& target) {
  constexpr int64_t kMostTaps = 256;
  // On a GPU, fewer reads than this take less time than another kernel takes to start.
  constexpr double kFewestReads = 1 << 22;
  int64_t together = 1;
  int64_t apart = 0;
  for (const Window& window : pool.windows) {
    together = std::min(together * std::min(window.size / window.stride, kMostTaps), kMostTaps);
    apart += std::min(window.size / window.stride + 1, kMostTaps / 8);
  }
  const auto is_wide = [](const Window& window) { return window.size > 1; };
  if (pool.kind != Pool::Kind::Max || together <= 2 * apart ||
      std::ranges::count_if(pool.windows, is_wide) < 2)
    return {};
  if (target.favours_wide_layers() &&
      typical(product(x.shape())) * static_cast<double>(together) < kFewestReads)
    return {};
  for (size_t axis = 0; axis < pool.windows.size(); ++axis) {
    Windows one(pool.windows.size());
    one[axis] = pool.windows[axis];
    x = x.builder().add(Pool(pool.kind, one), {x});
  }
  return x;
}

}  // namespace

Graph split_long_rows(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, [&](Rewrite&, const Node& node, const Values& inputs) -> Value {
    if (node.role() == Role::Row) return split_row(node, inputs[0], target);
    if (const auto* pool = node.as<Pool>()) return separate(*pool, inputs[0], target);
    const auto* product = node.as<MatMul>();
    const bool is_bare = product && inputs.size() == 2 && !product->epilogue.activation &&
                         product->epilogue.is_plain();
    return is_bare ? product_by_lines(inputs[0], inputs[1]) : Value();
  });
}

}  // namespace keel::core
