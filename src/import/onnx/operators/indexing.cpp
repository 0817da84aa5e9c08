// Operators that read or write elements by their index.
#include "import/onnx/operators/indexing.h"

#include "graph/primitives/gather.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/view.h"

namespace keel::core::onnx {
namespace {

using Pick = Gather::Pick;

Pick output_axis(size_t axis) { return {false, axis}; }
Pick index_input(size_t input) { return {true, input}; }

// With `count` more axes of size 1 at the end.
Value with_trailing_axes(Value x, size_t count) { return reshape(x, x.shape() + Shape(count, 1)); }

// Indices that are known and evenly spaced need no gather. Null for any others.
Value gather_as_view(const Call& call, size_t axis) {
  const Value indices = call[1];
  const bool known = indices.constant() || call.builder().known_elements(indices.id());
  if (!known || indices.rank() > 1 || !is_signed_integer(indices.dtype())) return {};
  const int64_t count = product(indices.shape()).constant();
  if (count == 0) return {};
  const Shape symbolic = indices.constant() ? Shape() : call.sizes_of(indices);
  const Dim length = call[0].shape()[axis];
  const auto position = [&](int64_t i) {
    const Dim given = symbolic.empty() ? indices.constant()->get(i).integer() : symbolic[i];
    // The extremes of int64 must stay out of symbolic sums.
    const Dim index =
        given.value() ? clamp(given, -2 * Dim::kMaxExtent, 2 * Dim::kMaxExtent) : given;
    call.require().nonnegative(min(index + length, length - 1 - index),
                               {"index {} is outside an axis of size {}", given, length});
    return index - clamp(index, -1, 0) * length;
  };
  const Dim start = position(0);
  const Dim step = count > 1 ? position(1) - start : 1;
  for (int64_t i = 2; i < count; ++i)
    if (position(i) != start + step * i) return {};
  return indices.rank() == 0 ? pick(call[0], axis, start)
                             : slice(call[0], axis, start, count, step);
}

Results gather(const Call& call) {
  const size_t axis = to_axis(call.integer("axis", 0), call[0].rank());
  const Value strided = gather_as_view(call, axis);
  return strided ? strided : take(call[0], axis, call[1]);
}

Results gather_elements(const Call& call) {
  expect_rank(call[1], call[0].rank(), call[0].rank());
  return gather_along(call[0], to_axis(call.integer("axis", 0), call[0].rank()), call[1].shape(),
                      call[1]);
}

Results gather_nd(const Call& call) {
  const Value data = call[0];
  const Value indices = call[1];
  const int64_t depth = call.number(indices.size(-1));
  const size_t lead = indices.rank() - 1;
  const auto batch = static_cast<size_t>(call.integer("batch_dims", 0));
  if (batch > lead || depth < 1 || batch + depth > data.rank())
    fail(Code::InvalidModel, "indices of shape {} do not fit data of shape {}", indices.shape(),
         data.shape());
  const Shape rest = part_of(data.shape(), batch + depth, data.rank());
  Values inputs{data};
  std::vector<Pick> picks;
  for (size_t axis = 0; axis < batch; ++axis) {
    call.require().equal(data.shape()[axis], indices.shape()[axis],
                         {"the batches of {} and {} differ", data.shape(), indices.shape()});
    picks.push_back(output_axis(axis));
  }
  for (int64_t i = 0; i < depth; ++i) {
    picks.push_back(index_input(inputs.size()));
    inputs.push_back(with_trailing_axes(pick(indices, lead, i), rest.size()));
  }
  for (size_t i = 0; i < rest.size(); ++i) picks.push_back(output_axis(lead + i));
  return call.builder().add(Gather(part_of(indices.shape(), 0, lead) + rest, picks), inputs);
}

// The mean of each element and its updates. That of integers is rounded down.
Value scatter_mean(Value data, Value rows, Value updates) {
  Builder& builder = data.builder();
  const DType type = data.dtype();
  if (type == DType::Bool || updates.dtype() != type)
    fail(Code::InvalidModel, "there is no mean of {} and {} tensors", type, updates.dtype());
  const DType wide = is_float(type) || type == DType::U64 ? compute_type(type) : DType::I64;
  const auto ones = [&](Value x) { return filled(builder, {DType::I64, {x.size(0), 1}}, 1); };
  const auto mean = [&](std::span<const Expr> in) {
    const Expr count = cast(in[1], wide);
    if (is_float(wide)) return in[0] / count;
    return cast(in[0] / count - cast(apply(Op::Rem, in[0], count) < 0, wide), type);
  };
  return map_all({builder.add(Scatter(Op::Add), {cast(data, wide), rows, cast(updates, wide)}),
                  builder.add(Scatter(Op::Add), {ones(data), rows, ones(updates)})},
                 mean, type);
}

Value scatter_rows(const Call& call, Value data, Value rows, Value updates) {
  if (call.text("reduction", "") == "mean") return scatter_mean(data, rows, updates);
  constexpr std::optional<Op> kReductions[] = {std::nullopt, Op::Add, Op::Mul, Op::Max, Op::Min};
  std::optional<Op> combine =
      kReductions[call.choice("reduction", {"none", "add", "mul", "max", "min"})];
  if (data.dtype() == DType::Bool && (combine == Op::Add || combine == Op::Mul))
    combine = combine == Op::Add ? Op::Max : Op::Min;
  return call.builder().add(Scatter(combine), {data, rows, updates});
}

// Writes slices of the data: `indices` has a tensor for each of its leading axes, and each
// broadcasts to the `lead`ing sizes of the updates.
Value scatter(const Call& call, const Shape& lead, const Values& indices) {
  const Shape shape = call[0].shape();
  Value rows = scalar(call.builder(), 0, DType::I64);
  for (size_t axis = 0; axis < indices.size(); ++axis)
    rows = map([&](const Expr& row, const Expr& at) { return row * index_value(shape[axis]) + at; },
               rows, indices[axis]);
  const Dim width = product(part_of(shape, indices.size(), shape.size()));
  const Value data = reshape(call[0], {product(part_of(shape, 0, indices.size())), width});
  return reshape(scatter_rows(call, data, flattened(broadcast_to(rows, lead)),
                              reshape(call[2], {product(lead), width})),
                 shape);
}

Results scatter_nd(const Call& call) {
  const Shape shape = call[0].shape();
  const auto depth = static_cast<size_t>(call.number(call[1].size(-1)));
  if (depth > shape.size())
    fail(Code::InvalidModel, "indices of shape {} do not fit data of shape {}", call[1].shape(),
         shape);
  const Shape lead = part_of(call[1].shape(), 0, call[1].rank() - 1);
  expect_shape(call[2], lead + part_of(shape, depth, shape.size()));
  Values indices;
  for (size_t axis = 0; axis < depth; ++axis)
    indices.push_back(
        checked_indices(pick(call[1], lead.size(), static_cast<int64_t>(axis)), shape[axis]));
  return scatter(call, lead, indices);
}

// Whether `x` is a View that only repeats its source along the axis.
bool repeats_along(Value x, size_t axis) {
  const auto* view = x.as<View>();
  Index at = axis_variables(x.shape());
  at[axis] = 0;
  return view && view->conditions.empty() &&
         Substitution::of_axes(at)(view->source) == view->source;
}

Results scatter_elements(const Call& call) {
  const Shape shape = call[0].shape();
  const size_t axis = to_axis(call.integer("axis", 0), shape.size());
  expect_rank(call[1], shape.size(), shape.size());
  expect_shape(call[2], call[1].shape());
  // PyTorch writes whole slices by expanding their indices.
  size_t depth = shape.size();
  Value given = call[1];
  while (depth > axis + 1 && given.size(-1) == shape[depth - 1] && shape[depth - 1].value() > 0 &&
         repeats_along(call[1], depth - 1))
    given = pick(given, --depth, 0);
  const Shape lead = given.shape();
  Values indices;
  for (size_t i = 0; i < depth; ++i) {
    if (i != axis)
      call.require().nonnegative(shape[i] - lead[i],
                                 {"indices of shape {} exceed data {}", call[1].shape(), shape});
    indices.push_back(i == axis ? checked_indices(given, shape[i])
                                : indices_along(call.builder(), lead, i));
  }
  return scatter(call, lead, indices);
}

Results reverse_sequence(const Call& call) {
  const Value x = call[0];
  const Axes axes =
      to_axes({call.integer("time_axis", 0), call.integer("batch_axis", 1)}, x.rank());
  const Value lengths = along_axis(broadcast_to(call[1], {x.shape()[axes[1]]}), axes[1], x.rank());
  const Value source =
      map([](const Expr& t, const Expr& length) { return select(t < length, length - 1 - t, t); },
          indices_along(call.builder(), x.shape(), axes[0]), lengths);
  return gather_along(x, axes[0], x.shape(), source);
}

Results one_hot(const Call& call) {
  const size_t axis = to_axis(call.integer("axis", -1), call[0].rank() + 1);
  const Dim depth = call.size_of(cast(call[1], DType::I64));
  call.require().nonnegative(depth - 1, "depth must be positive");
  const Value indices = insert_axis(cast(call[0], DType::I64), axis);
  Shape shape = indices.shape();
  shape[axis] = depth;
  const bool wraps = call.opset() >= 11;
  const Value hot = map(
      [&](const Expr& index, const Expr& at) {
        return equal(index, at) | (truth(wraps) & equal(index, at - index_value(depth)));
      },
      indices, indices_along(call.builder(), shape, axis));
  const Value values = reshape(call[2], {2});
  return where(hot, pick(values, 0, 1), pick(values, 0, 0));
}

Results trilu(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 2);
  const bool upper = call.flag("upper", true);
  const Value offset =
      call.optional(1) ? Call::as_scalar(call[1]) : scalar(call.builder(), 0, DType::I64);
  const Value diagonal = generate(call.builder(), {DType::I64, {x.size(-2), x.size(-1)}},
                                  [](const Index& at) { return index_value(at[1] - at[0]); });
  return map(
      [&](const Expr& value, const Expr& own, const Expr& k) {
        return select(upper ? own >= k : own <= k, value, number(0, value->type));
      },
      x, diagonal, offset);
}

// Each position of the cache takes the update that lands on it, if one does.
Results tensor_scatter(const Call& call) {
  const Value cache = call[0];
  const size_t axis = to_axis(call.integer("axis", -2), cache.rank());
  if (axis == 0) fail(Code::InvalidModel, "axis 0 is the batch");
  const Dim length = cache.shape()[axis];
  const Dim count = call[1].size(static_cast<int64_t>(axis));
  Shape update_shape = cache.shape();
  update_shape[axis] = min(count, length);
  expect_shape(call[1], update_shape);
  const bool circular = call.choice("mode", {"linear", "circular"}) == 1;
  const Value starts = call.optional(2) ? call[2] : scalar(call.builder(), 0, DType::I64);

  const Value source = map(
      [&](const Expr& at, const Expr& start) {
        const Expr size = index_value(length);
        if (circular) return apply(Op::Rem, at - apply(Op::Rem, start, size) + size, size);
        // A write outside the cache becomes an index that the gather refuses.
        const Expr fits = (start >= 0) & (start <= index_value(length - count));
        return select(fits, select(at < start, at - start + size, at - start), size);
      },
      indices_along(call.builder(), cache.shape(), axis),
      along_axis(broadcast_to(starts, {cache.size(0)}), 0, cache.rank()));
  return map([&](const Expr& update, const Expr& old,
                 const Expr& from) { return select(from < index_value(count), update, old); },
             gather_along(pad_to(call[1], axis, length), axis, cache.shape(), source), cache,
             source);
}

constexpr Operator kIndexingOperators[] = {
    {"Gather", gather, 2},
    {"GatherElements", gather_elements, 2},
    {"GatherND", gather_nd, 2},
    {"Scatter", scatter_elements, 3},
    {"ScatterElements", scatter_elements, 3},
    {"ScatterND", scatter_nd, 3},
    {"ReverseSequence", reverse_sequence, 2},
    {"TensorScatter", tensor_scatter, 3},
    {"OneHot", one_hot, 3},
    {"Trilu", trilu, 2},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

Value take(Value data, size_t axis, Value indices) {
  const Shape from = data.shape();
  std::vector<Pick> picks;
  picks.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i)
    picks.push_back(i == axis ? index_input(1)
                              : output_axis(i < axis ? i : i + indices.rank() - 1));
  const Shape shape =
      part_of(from, 0, axis) + indices.shape() + part_of(from, axis + 1, from.size());
  return data.builder().add(Gather(shape, picks),
                            {data, with_trailing_axes(indices, from.size() - axis - 1)});
}

Value gather_along(Value data, size_t axis, const Shape& shape, Value indices) {
  std::vector<Pick> picks;
  picks.reserve(data.rank());
  for (size_t i = 0; i < data.rank(); ++i)
    picks.push_back(i == axis ? index_input(1) : output_axis(i));
  return data.builder().add(Gather(shape, picks), {data, indices});
}

// A Gather does the checking, and fusion leaves nothing of what it reads.
Value checked_indices(Value indices, const Dim& extent, bool wraps) {
  const auto unwrapped = [&](const Expr& at) {
    return select(at < 0, index_value(extent), cast(at, DType::I64));
  };
  if (!wraps && is_signed_integer(indices.dtype())) indices = map(unwrapped, indices);
  return take(indices_along(indices.builder(), {extent}, 0), 0, indices);
}

Value placed(Value values, Value positions, const Dim& count) {
  Builder& builder = values.builder();
  const Value zeros = filled(builder, {values.dtype(), {count, 1}}, 0);
  return flattened(
      builder.add(Scatter(), {zeros, flattened(positions), insert_axis(flattened(values), 1)}));
}

}  // namespace keel::core::onnx
