// Operators that choose elements by their values.
#include "graph/primitives/opaque.h"
#include "import/onnx/operators/control.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Value positions_in(Value vector) { return indices_along(vector.builder(), vector.shape(), 0); }

// The positions of the first `count` elements along an axis, once it is sorted.
Value sorted_order(Value x, size_t axis, const Dim& count, bool descending = false) {
  return along_rows(x, axis,
                    [&](Value rows) { return x.builder().add(Sort(count, descending), {rows}); });
}

// Where a bool vector is true, which the caller knows it to be at `most` so often.
Value true_positions(Value flags, const Dim& most) {
  const Value found = flags.builder().add(Compact(most), {flags});
  return slice(found, 0, 1, measure(pick(found, 0, 0), most).front());
}

// The index along each axis of `shape`, for positions that count its elements.
Values coordinates_of(Value positions, const Shape& shape) {
  Values coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto coordinate = [&](In at) {
      const Expr outer = at / index_value(max(product(part_of(shape, axis + 1, shape.size())), 1));
      return axis == 0 ? outer : apply(Op::Rem, outer, index_value(max(shape[axis], 1)));
    };
    coordinates.push_back(map(coordinate, positions));
  }
  return coordinates;
}

Value stacked(Values vectors, size_t axis) {
  for (Value& vector : vectors) vector = insert_axis(vector, axis);
  return concat(vectors, axis);
}

Results non_zero(const Call& call) {
  const Value flags = flattened(cast(call[0], DType::Bool));
  const Value positions = true_positions(flags, flags.size(0));
  if (call[0].rank() == 0) return broadcast_to(positions, {0, positions.size(0)});
  return stacked(coordinates_of(positions, call[0].shape()), 0);
}

// The input and the axis of an operator that flattens it where no axis is given.
std::pair<Value, size_t> input_and_axis(const Call& call) {
  if (!call.has("axis")) return {flattened(call[0]), 0};
  return {call[0], to_axis(call.integer("axis"), call[0].rank())};
}

Results compress(const Call& call) {
  const auto [x, axis] = input_and_axis(call);
  expect_rank(call[1], 1, 1);
  if (call[1].dtype() != DType::Bool)
    fail(Code::InvalidModel, "a condition must be bool, not {}", call[1].dtype());
  const Dim length = min(call[1].size(0), x.shape()[axis]);
  return take(x, axis, true_positions(slice(call[1], 0, 0, length), length));
}

Results top_k(const Call& call) {
  const Value x = call[0];
  const size_t axis = to_axis(call.integer("axis", -1), x.rank());
  const Dim k = call.opset() < 10 ? Dim(call.integer("k")) : call.size_of(call[1]);
  const Value indices = sorted_order(x, axis, k, call.flag("largest", true));
  return Values{gather_along(x, axis, indices.shape(), indices), indices};
}

// Each box as its two least and then its two greatest coordinates.
Value ordered_corners(const Call& call) {
  const Value boxes = cast(call[0], DType::F32);
  const Value first = slice(boxes, 2, 0, 2);
  const Value second = slice(boxes, 2, 2, 2);
  if (!call.flag("center_point_box"))
    return concat({apply(Op::Min, first, second), apply(Op::Max, first, second)}, 2);
  const Value half = map([](In size) { return size / 2; }, second);
  return concat({first - half, first + half}, 2);
}

Results non_max_suppression(const Call& call) {
  Builder& builder = call.builder();
  const Value scores = call[1];
  expect_rank(scores, 3, 3);
  const Shape shape = scores.shape();
  expect_shape(call[0], {shape[0], shape[2], 4});
  const auto given = [&](size_t input) {
    return call.optional(input) && !product(call[input].shape()).is(0);
  };
  const auto limit = [&](size_t input, DType dtype) {
    return given(input) ? cast(Call::as_scalar(call[input]), dtype) : scalar(builder, 0, dtype);
  };

  const Value order = sorted_order(scores, 2, shape[2], true);
  const auto passing = [](In index, In score, In least) {
    return select(score > least, index, index_value(-1));
  };
  const Value candidates = given(4) ? map(passing, order, gather_along(scores, 2, shape, order),
                                          limit(4, scores.dtype()))
                                    : order;
  const Value most = limit(2, DType::I64);
  const Value kept =
      builder.add(Suppress(), {ordered_corners(call), candidates, limit(3, DType::F32), most});

  const Dim each =
      most.constant() ? min(shape[2], clamp(call.size_of(most), 0, Dim::kMaxExtent)) : shape[2];
  const Value positions = true_positions(flattened(kept), shape[0] * shape[1] * each);
  Values columns = coordinates_of(positions, shape);
  columns[2] = take(flattened(order), 0, positions);
  return stacked(columns, 1);
}

// The stable order of the rows of a matrix, with the first column counting most.
Value lexicographic_order(Value rows) {
  const Dim width = rows.size(1);
  const auto refine = [&](const Dim& step, const Values& order) {
    const Value keys = take(pick(rows, 1, width - 1 - step), 0, order[0]);
    return Iteration{truth(true), {take(order[0], 0, sorted_order(keys, 0, rows.size(0)))}, {}};
  };
  return repeat(width, {indices_along(rows.builder(), {rows.size(0)}, 0)}, refine).front();
}

Results unique(const Call& call) {
  const auto [x, axis] = input_and_axis(call);
  const Dim length = x.shape()[axis];
  Axes others = axes_between(0, x.rank());
  std::erase(others, axis);
  others.insert(others.begin(), axis);
  const Value moved = transpose(x, others);
  const Value rows = reshape(moved, {length, product(part_of(moved.shape(), 1, x.rank()))});
  const Value order = lexicographic_order(rows);

  const Value sorted = take(rows, 0, order);
  const Value differs = map([](In a, In b) { return ~equal(a, b) & (equal(a, a) | equal(b, b)); },
                            sorted, pad(sorted, {1, 0}, {-1, 0}));
  const Value begins = map([](In changed, In at) { return changed | equal(at, 0); },
                           flattened(reduce(differs, Op::Max, {1})), positions_in(order));
  const Value groups =
      map([](In total) { return total - 1; }, running(cast(begins, DType::I64), Op::Add, 0));
  const Value starts = true_positions(begins, length);
  const Dim count = starts.size(0);
  const Value ends = slice(concat({starts, vector_of(call.builder(), {length})}, 0), 0, 1, count);

  Value firsts = take(order, 0, starts);
  Value inverse = placed(groups, order, length);
  Value counts = ends - starts;
  if (!call.flag("sorted", true)) {
    const Value by_appearance = sorted_order(firsts, 0, count);
    firsts = take(firsts, 0, by_appearance);
    counts = take(counts, 0, by_appearance);
    inverse = take(placed(positions_in(starts), by_appearance, count), 0, inverse);
  }
  return Values{take(x, axis, firsts), firsts, inverse, counts};
}

constexpr Operator kSelectionOperators[] = {
    {"NonZero", non_zero}, {"Compress", compress, 2},
    {"TopK", top_k, 2},    {"NonMaxSuppression", non_max_suppression, 5},
    {"Unique", unique},
};

}  // namespace

std::span<const Operator> selection_operators() { return kSelectionOperators; }

}  // namespace keel::core::onnx
