#include "graph/primitives/pool.h"

namespace keel::core {
namespace {

// Without those that lie beyond the input at every position. Some models average a whole map with
// a window of thousands of taps a side.
Shape taps_in_reach(const Windows& windows, const Shape& input) {
  constexpr int64_t kFewTaps = 16;  // So many stay a number, whatever the input's size.
  Shape counts = tap_counts(windows);
  for (size_t i = 0; i < windows.size(); ++i)
    if (const Window& window = windows[i]; window.ceil && window.size > kFewTaps)
      counts[i] = clamp(ceil_div(input[i + 2] + window.before, window.dilation), 1, window.size);
  return counts;
}

}  // namespace

TensorType Pool::infer(Inference& given) const {
  const TensorType& x = given.in[0];
  if (kind != Kind::Max && !is_float(x.dtype))
    fail(Code::InvalidModel, "expected a float tensor, got {}", x.dtype);
  return {x.dtype, slide(windows, x.shape, given.requirements)};
}

Box Pool::footprint(size_t, const Box& out, const Sizes& sizes) const {
  return reach(windows, out, sizes.in[0], sizes.bindings);
}

void Pool::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const DType type = is_float(x.dtype) ? DType::F64 : x.dtype;
  const Op combine = kind == Kind::Max ? Op::Max : Op::Add;
  const Dim count = divisor(axis_variables(to_shape(io.out.shape)), to_shape(x.shape));
  for_each_point(io.out.window, [&](const Point& at) {
    Scalar total = identity_of(combine, type);
    for_each_tap(windows, at, x.shape, io.bindings, [&](const Point&, const Point& from) {
      total = compute(combine, type, total, x.get(from));
    });
    if (kind >= Kind::Mean)
      total = Scalar::of_real(total.real() / static_cast<double>(io.bindings(count, at)));
    io.out.set(at, total);
  });
}

Expr Pool::element(Scope& scope, const Index& at) const {
  const TensorType& x = scope.input(0);
  const DType type = compute_type(x.dtype);
  const Op combine = kind == Kind::Max ? Op::Max : Op::Add;
  const Expr total = scope.fold(combine, taps_in_reach(windows, x.shape), [&](const Index& tap) {
    const auto [from, inside] = locate(windows, at, tap, x.shape);
    return select(inside, scope.read_where(inside, 0, from),
                  constant(identity_of(combine, type), type));
  });
  return kind >= Kind::Mean ? total / cast(index_value(divisor(at, x.shape)), type) : total;
}

Dim Pool::divisor(const Index& at, const Shape& input) const {
  const bool padded = kind == Kind::MeanWithPadding;
  Dim count = 1;
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const auto taps_before = [&](const Dim& index) {
      return clamp(ceil_div(index - window.source(at[i + 2], 0), window.dilation), 0, window.size);
    };
    const bool overhangs = window.ceil || (!padded && !window.after.is(0));
    const Dim end =
        overhangs ? taps_before(input[i + 2] + (padded ? window.after : 0)) : window.size;
    count = count * (end - (padded ? 0 : taps_before(0)));
  }
  return count;
}

}  // namespace keel::core
