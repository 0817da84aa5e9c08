// Operators that combine a row: reductions, running totals, softmax and normalisations.
#include "import/onnx/operators/reduction.h"

#include <algorithm>
#include <cmath>

#include "graph/primitives/opaque.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"

namespace keel::core::onnx {

Value reduce(Value x, Op combine, Axes axes, bool mean) {
  std::ranges::sort(axes);
  return axes.empty() ? x : x.builder().add(Reduce(combine, std::move(axes), mean), {x});
}

Value without_axes(Value x, const Axes& axes) {
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis)
    if (!contains(axes, axis)) shape.push_back(x.shape()[axis]);
  return view(x, shape, [&](const Index& at) {
    Index from(x.rank(), 0);
    auto next = at.begin();
    for (size_t axis = 0; axis < from.size(); ++axis)
      if (!contains(axes, axis)) from[axis] = *next++;
    return from;
  });
}

Value index_of_extreme(Value x, Op extreme, size_t axis, bool last) {
  const Dim length = x.shape()[axis];
  x.builder().require().nonnegative(length - 1, {"shape {} has no element to choose", x.shape()});
  // The extreme of a row with a NaN is NaN, which equals nothing.
  const Value candidates = map(
      [&](const Expr& value, const Expr& best, const Expr& at) {
        return select(equal(value, best) | ~equal(value, value), at,
                      index_value(last ? 0 : length - 1));
      },
      x, reduce(x, extreme, {axis}), indices_along(x.builder(), x.shape(), axis));
  return reduce(candidates, last ? Op::Max : Op::Min, {axis});
}

Value along_rows(Value x, size_t axis, const std::function<Value(Value rows)>& function) {
  const size_t last = x.rank() - 1;
  const Value moved = swap_axes(x, axis, last);
  const Shape others = part_of(moved.shape(), 0, last);
  const Value rows = function(reshape(moved, {product(others), moved.size(-1)}));
  return swap_axes(reshape(rows, others + Shape{rows.size(1)}), axis, last);
}

Value running(Value x, Op combine, size_t axis) {
  return along_rows(x, axis, [&](Value rows) { return x.builder().add(Scan(combine), {rows}); });
}

namespace {

using In = const Expr&;

// For functions that only floats have.
Value as_real(Value x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::F64); }

template <Op kCombine>
Value plain(Value x, const Axes& axes) {
  return reduce(x, kCombine, axes);
}

Value mean(Value x, const Axes& axes) { return reduce(x, Op::Add, axes, true); }
Value l1(Value x, const Axes& axes) { return reduce(apply(Op::Abs, x), Op::Add, axes); }

Value sum_square(Value x, const Axes& axes) {
  const Value wide = widened(x);
  return reduce(wide * wide, Op::Add, axes);
}

Value l2(Value x, const Axes& axes) { return apply(Op::Sqrt, sum_square(as_real(x), axes)); }

Value log_sum(Value x, const Axes& axes) {
  return apply(Op::Log, reduce(as_real(x), Op::Add, axes));
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value real = as_real(x);
  const Value shift =
      map([](In top) { return select(apply(Op::Abs, top) < HUGE_VAL, top, number(0, top->type)); },
          reduce(real, Op::Max, axes));
  return log_sum(apply(Op::Exp, real - shift), axes) + shift;
}

template <Value (*kReduce)(Value, const Axes&)>
Results reduction(const Call& call) {
  const Value x = call[0];
  Axes axes = to_axes(call.integers_of(call.list(1, "axes")), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axes_between(0, x.rank());
  const Value result = cast(kReduce(x, axes), x.dtype());
  return call.flag("keepdims", true) ? result : without_axes(result, axes);
}

template <Value (*kReduce)(Value, const Axes&)>
Results global_pool(const Call& call) {
  expect_rank(call[0], 2);
  return kReduce(call[0], axes_between(2, call[0].rank()));
}

Results global_lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value powers = map([&](In x) { return power(apply(Op::Abs, x), p); }, as_real(call[0]));
  const Value sum = reduce(powers, Op::Add, axes_between(2, powers.rank()));
  return cast(map([&](In x) { return power(x, 1 / p); }, sum), call[0].dtype());
}

template <Op kExtreme>
Results arg_extreme(const Call& call) {
  const size_t axis = to_axis(call.integer("axis", 0), call[0].rank());
  const Value index = index_of_extreme(call[0], kExtreme, axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? index : without_axes(index, {axis});
}

template <Op kCombine>
Results running_total(const Call& call) {
  const size_t axis = to_axis(call.integer_of(call[1]), call[0].rank());
  const auto directed = [&](Value x) { return call.flag("reverse") ? reversed(x, axis) : x; };
  Value x = directed(widened(call[0]));
  if (call.flag("exclusive")) {
    TensorType first = x.type();
    first.shape[axis] = 1;
    x = slice(concat({filled(call.builder(), first, kCombine == Op::Mul), x}, axis), axis, 0,
              x.shape()[axis]);
  }
  return cast(directed(running(x, kCombine, axis)), call[0].dtype());
}

// Before opset 13, a row runs from the axis to the last one.
Axes softmax_axes(const Call& call) {
  const bool single = call.opset() >= 13;
  const size_t axis = to_axis(call.integer("axis", single ? -1 : 1), call[0].rank());
  return axes_between(axis, single ? axis + 1 : call[0].rank());
}

template <bool kLogarithm>
Results softmax(const Call& call) {
  return call.builder().add(Softmax(softmax_axes(call), kLogarithm), {call[0]});
}

Results hardmax(const Call& call) {
  const Shape shape = call[0].shape();
  const Axes axes = softmax_axes(call);
  if (product(shape).is(0)) return call[0];
  const size_t axis = axes.front();
  const size_t end = axes.back() + 1;
  const Value rows =
      reshape(call[0], part_of(shape, 0, axis) + Shape{product(part_of(shape, axis, end))} +
                           part_of(shape, end, shape.size()));
  const Value hot = apply(Op::Equal, index_of_extreme(rows, Op::Max, axis),
                          indices_along(call.builder(), rows.shape(), axis));
  return reshape(cast(hot, call[0].dtype()), shape);
}

// x * scale + shift as one Map of x's type and shape. The shift may be null.
Value scaled(Value x, Value scale, Value shift) {
  Values inputs{x, scale};
  if (shift) inputs.push_back(shift);
  for (Value& input : inputs)
    if (!broadcasts_to(input.shape(), x.shape())) input = broadcast_to(input, x.shape());
  return map_all(inputs, [](std::span<const Expr> in) {
    const DType type = in[0]->type;
    const Expr product = in[0] * cast(in[1], type);
    return in.size() > 2 ? product + cast(in[2], type) : product;
  });
}

// Input `which` has a value for each channel of `x`; the result broadcasts along them.
Value per_channel(const Call& call, size_t which, Value x) {
  const Value values = call[which];
  call.require().equal(product(values.shape()), x.size(1),
                       {"shape {} does not fit the channels of {}", values.shape(), x.shape()});
  return along_axis(values, 1, x.rank());
}

Value normalised(const Call& call, Value x, const Axes& axes, bool centred = true,
                 float default_epsilon = 1e-5) {
  return call.builder().add(Norm(axes, call.real("epsilon", default_epsilon), centred), {x});
}

struct Moments {
  Value centre;
  Value deviation;
  Value variance;
};

Moments moments(Value x, const Axes& axes) {
  const Value centre = mean(widened(x), axes);
  const Value deviation = widened(x) - centre;
  return {centre, deviation, mean(deviation * deviation, axes)};
}

// Uses the batch's own statistics. Weight standardisation is exported as this.
Values training_batch_normalization(const Call& call, Value x) {
  Axes axes = axes_between(0, x.rank());
  std::erase(axes, 1);
  const Value y =
      scaled(normalised(call, x, axes), per_channel(call, 1, x), per_channel(call, 2, x));
  const double momentum = call.real("momentum", 0.9);
  const auto updated = [&](size_t which, Value seen) {
    return map(
        [&](In old, In now) { return old * momentum + cast(now, old->type) * (1 - momentum); },
        call[which], reshape(seen, call[which].shape()));
  };
  const Moments batch = moments(x, axes);
  return {reshape(y, call[0].shape()), updated(3, batch.centre), updated(4, batch.variance)};
}

Results batch_normalization(const Call& call) {
  // A vector is a batch with one channel.
  const Value x = call[0].rank() == 1 ? insert_axis(call[0], 1) : call[0];
  if (call.flag("training_mode")) return training_batch_normalization(call, x);
  if (call.wants(1)) fail(Code::Unsupported, "updating statistics without training_mode");
  const DType type = compute_type(x.dtype());
  const auto parameter = [&](size_t which) {
    // MXNet wrote spatial = 0 with one value for each channel.
    if (call.flag("spatial", true) || call[which].rank() <= 1)
      return cast(per_channel(call, which, x), type);
    expect_rank(call[which], x.rank() - 1, x.rank() - 1);
    return cast(call[which], type);
  };
  const double epsilon = call.real("epsilon", 1e-5);
  const Value scale =
      map([&](In gamma, In variance) { return gamma / apply(Op::Sqrt, variance + epsilon); },
          parameter(1), parameter(4));
  return reshape(scaled(x, scale, parameter(2) - parameter(3) * scale), call[0].shape());
}

Value in_groups(Value x, const Dim& groups) {
  return reshape(
      x, Shape{x.size(0), groups, floor_div(x.size(1), groups)} + part_of(x.shape(), 2, x.rank()));
}

// PyTorch writes a group norm as an instance norm of a flattened image. With its axes back, the
// image can be tiled.
Value unflattened(Value x) {
  const auto* view = x.as<View>();
  if (!view || x.rank() != 3) return x;
  const Value image = x.input(0);
  const int64_t groups = x.size(1).value().value_or(0);
  const bool fits = image.rank() == 4 && image.size(0) == x.size(0) && groups > 0 &&
                    provably_multiple(image.size(1), groups) && view->is_reshape_of(image.shape());
  return fits ? in_groups(image, groups) : x;
}

Results instance_normalization(const Call& call) {
  expect_rank(call[0], 3);
  const Value x = unflattened(call[0]);
  const Value y = scaled(normalised(call, x, axes_between(2, x.rank())), per_channel(call, 1, x),
                         per_channel(call, 2, x));
  return x == call[0] ? y : reshape(y, call[0].shape());
}

Results group_normalization(const Call& call) {
  const Value x = call[0];
  const int64_t groups = call.integer("num_groups");
  if (groups < 1) fail(Code::InvalidModel, "num_groups must be positive");
  const Value grouped = in_groups(x, groups);
  const Value unit = normalised(call, grouped, axes_between(2, grouped.rank()));
  // Opset 18 has a scale and a bias for each group, later ones for each channel.
  const Value target = call.opset() < 21 ? unit : reshape(unit, x.shape());
  return reshape(scaled(target, per_channel(call, 1, target), per_channel(call, 2, target)),
                 x.shape());
}

Axes trailing_axes(const Call& call) {
  return axes_between(to_axis(call.integer("axis", -1), call[0].rank()), call[0].rank());
}

// The mean, and the inverse of the standard deviation.
Values statistics(Value x, const Axes& axes, double epsilon, DType dtype) {
  const Moments row = moments(x, axes);
  const Value inverse = map([&](In v) { return 1 / apply(Op::Sqrt, v + epsilon); }, row.variance);
  return {cast(row.centre, dtype), cast(inverse, dtype)};
}

Results layer_normalization(const Call& call) {
  const Axes axes = trailing_axes(call);
  const Value y = scaled(normalised(call, call[0], axes), call[1], call.optional(2));
  if (call.output_count() == 1) return y;
  const Values saved =
      statistics(call[0], axes, call.real("epsilon", 1e-5), call.dtype("stash_type", DType::F32));
  return Values{y, saved[0], saved[1]};
}

constexpr float kSkipEpsilon = 1e-12;

// The input, the bias if there is one, and the skipped tensor.
Value skip_sum(const Call& call, Value bias) {
  expect_rank(call[0], 2, 3);
  return (bias ? call[0] + bias : call[0]) + call[1];
}

Results skip_layer_normalization(const Call& call) {
  const Value sum = skip_sum(call, call.optional(4));
  const Axes last{sum.rank() - 1};
  const Value y =
      scaled(normalised(call, sum, last, true, kSkipEpsilon), call[2], call.optional(3));
  const Values saved = call.wants(1) || call.wants(2)
                           ? statistics(sum, last, call.real("epsilon", kSkipEpsilon), DType::F32)
                           : Values(2);
  return Values{y, saved[0], saved[1], sum};
}

Results skip_rms_normalization(const Call& call) {
  const Value sum = skip_sum(call, call.optional(3));
  const Value unit = normalised(call, sum, {sum.rank() - 1}, false, kSkipEpsilon);
  return Values{scaled(unit, call[2], {}), {}, {}, sum};
}

Results rms_normalization(const Call& call) {
  const Value unit = normalised(call, call[0], trailing_axes(call), false);
  return cast(scaled(unit, call[1], {}), call[1].dtype());
}

Results mean_variance_normalization(const Call& call) {
  Axes axes = to_axes(call.has("axes") ? call.integers("axes") : Extents{0, 2, 3}, call[0].rank());
  if (axes.empty()) axes = axes_between(0, call[0].rank());
  const double epsilon = call.real("epsilon", 1e-9);
  const Moments x = moments(as_real(call[0]), axes);
  return cast(map([&](In d, In variance) { return d / (apply(Op::Sqrt, variance) + epsilon); },
                  x.deviation, x.variance),
              call[0].dtype());
}

Results lp_normalization(const Call& call) {
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail(Code::InvalidModel, "p must be 1 or 2, not {}", p);
  const Axes axis{to_axis(call.integer("axis", -1), call[0].rank())};
  return map([](In x, In norm) { return select(equal(norm, 0), norm, x / norm); }, call[0],
             p == 1 ? l1(as_real(call[0]), axis) : l2(call[0], axis));
}

constexpr Operator kReductionOperators[] = {
    {"ReduceSum", reduction<plain<Op::Add>>, 2},
    {"ReduceProd", reduction<plain<Op::Mul>>, 2},
    {"ReduceMin", reduction<plain<Op::Min>>, 2},
    {"ReduceMax", reduction<plain<Op::Max>>, 2},
    {"ReduceMean", reduction<mean>, 2},
    {"ReduceL1", reduction<l1>, 2},
    {"ReduceL2", reduction<l2>, 2},
    {"ReduceSumSquare", reduction<sum_square>, 2},
    {"ReduceLogSum", reduction<log_sum>, 2},
    {"ReduceLogSumExp", reduction<log_sum_exp>, 2},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<plain<Op::Max>>},
    {"GlobalLpPool", global_lp_pool, 1, 2},
    {"ArgMax", arg_extreme<Op::Max>},
    {"ArgMin", arg_extreme<Op::Min>},
    {"CumSum", running_total<Op::Add>, 2},
    {"CumProd", running_total<Op::Mul>, 2},
    {"Softmax", softmax<false>},
    {"LogSoftmax", softmax<true>},
    {"Hardmax", hardmax},
    {"BatchNormalization", batch_normalization, 5},
    {"InstanceNormalization", instance_normalization, 3},
    {"GroupNormalization", group_normalization, 3},
    {"LayerNormalization", layer_normalization, 3},
    {"RMSNormalization", rms_normalization, 2},
    {"SimplifiedLayerNormalization", rms_normalization, 2},
    {"MeanVarianceNormalization", mean_variance_normalization, 1, 9},
    {"LpNormalization", lp_normalization},
    {"com.microsoft.SkipLayerNormalization", skip_layer_normalization, 5},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_normalization, 4},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kReductionOperators; }

}  // namespace keel::core::onnx
