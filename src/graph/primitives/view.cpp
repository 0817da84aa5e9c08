#include "graph/primitives/view.h"

#include <algorithm>

#include "graph/dim_bounds.h"

namespace keel::core {

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

TensorType View::infer(Inference& given) const {
  ensure(source.size() == given.in[0].rank(), "a View indexes each axis of its input");
  return {given.in[0].dtype, shape};
}

Box View::footprint(size_t, const Box& out, const Sizes& sizes) const {
  Box box;
  for (size_t axis = 0; axis < source.size(); ++axis)
    box.push_back(sizes.bindings.over(source[axis], out).clip(sizes.in[0][axis]));
  return box;
}

void View::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  Substitution numbers = io.bindings.substitution();
  const Dim offset = dot(numbers(source), to_shape(x.strides)) + x.offset(Point(source.size()));

  // Folding transposes whole weight matrices, so a strided copy is worth recognising.
  const auto affine = as_affine(offset, axis_variables(to_shape(io.out.shape)));
  if (affine && conditions.empty()) {
    Point corner;
    for (const Interval& range : io.out.window) corner.push_back(range.begin);
    void* first = static_cast<std::byte*>(x.data) + io.bindings(offset, corner) * size_of(x.dtype);
    copy_window({first, x.dtype, io.out.shape, io.out.window, *fixed(affine->strides)}, io.out);
    return;
  }
  for_each_point(io.out.window, [&](const Point& at) {
    const bool valid = std::ranges::all_of(
        conditions, [&](const Dim& condition) { return io.bindings(condition, at) >= 0; });
    io.out.set(at, valid ? load(x.data, x.dtype, io.bindings(offset, at)) : Scalar());
  });
}

Expr View::element(Scope& scope, const Index& at) const {
  Substitution place = Substitution::of_axes(at);
  Expr valid = truth(true);
  for (const Dim& condition : conditions) valid = valid & nonnegative(place(condition));
  return scope.read_or_zero(valid, 0, place(source));
}

bool View::depends_on_symbols() const {
  return std::ranges::any_of(source, &Dim::has_symbols) ||
         std::ranges::any_of(conditions, &Dim::has_symbols);
}

bool View::is_reshape_of(const Shape& input) const {
  return conditions.empty() && product(shape) == product(input) &&
         dot(source, row_major_strides(input)) ==
             dot(axis_variables(shape), row_major_strides(shape));
}

bool View::is_broadcast_of(const Shape& input) const {
  return conditions.empty() && broadcasts_to(input, shape) &&
         source == broadcast_index(axis_variables(shape), input);
}

std::optional<Index> View::inverse(const Shape& input) const {
  if (!conditions.empty() || product(shape) != product(input)) return std::nullopt;
  const Index from = axis_variables(input);
  Index at(shape.size());
  for (size_t i = 0; i < input.size(); ++i) {
    const std::optional<Affine> digits = as_affine(source[i], axis_variables(shape));
    if (!digits) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim& stride = digits->strides[axis];
      if (stride.is(0)) continue;
      if (!provably_nonnegative(stride)) return std::nullopt;
      const Dim span = stride * shape[axis];
      at[axis] = floor_div(from[i], stride);
      if (span != input[i]) at[axis] = at[axis] - shape[axis] * floor_div(from[i], span);
    }
  }
  return Substitution::of_axes(at)(source) == from ? std::optional(at) : std::nullopt;
}

TensorType Concat::infer(Inference& given) const {
  TensorType result = given.in[0];
  for (const TensorType& part : std::span(given.in).subspan(1)) {
    if (compute_type(part.dtype) != compute_type(result.dtype))
      fail(Code::InvalidModel, "cannot join {} and {} tensors", result.dtype, part.dtype);
    if (part.rank() != result.rank())
      fail(Code::InvalidModel, "cannot join shapes {} and {}", given.in[0].shape, part.shape);
    const Complaint misfit{"shapes {} and {} differ in an axis other than {}", given.in[0].shape,
                           part.shape, static_cast<int64_t>(axis)};
    for (size_t i = 0; i < part.rank(); ++i)
      result.shape[i] = i == axis
                            ? result.shape[i] + part.shape[i]
                            : given.requirements.equal(result.shape[i], part.shape[i], misfit);
  }
  return result;
}

Box Concat::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  int64_t start = 0;
  for (size_t i = 0; i < which; ++i) start += sizes.in[i][axis];
  Box box = out;
  box[axis] = Interval{out[axis].begin - start, out[axis].end - start}.clip(sizes.in[which][axis]);
  return box;
}

void Concat::reference(const Operands& io) const {
  for_each_point(io.out.window, [&](const Point& at) {
    Point from = at;
    const TensorView* part = io.in.data();
    for (; from[axis] >= part->shape[axis]; ++part) from[axis] -= part->shape[axis];
    io.out.set(at, part->get(from));
  });
}

Expr Concat::element(Scope& scope, const Index& at) const {
  Index from = at;
  Expr value;
  for (size_t i = 0; i < scope.input_count(); ++i) {
    const Dim& size = scope.input(i).shape[axis];
    const Expr started = i == 0 ? truth(true) : nonnegative(from[axis]);
    const Expr unfinished =
        i + 1 == scope.input_count() ? truth(true) : nonnegative(size - 1 - from[axis]);
    Index own = from;
    if (size.is(1)) own[axis] = 0;
    const Expr part = scope.read_where(started & unfinished, i, own);
    value = value ? select(started, part, value) : part;
    from[axis] = from[axis] - size;
  }
  return value;
}

}  // namespace keel::core
