#include "graph/primitives/row.h"

#include <array>
#include <cmath>
#include <limits>

namespace keel::core {
namespace {

template <typename F>
double sum_over(const TensorView& x, const Box& row, F&& f) {
  double sum = 0;
  for_each_point(row, [&](const Point& at) { sum += f(x.real(at)); });
  return sum;
}

}  // namespace

TensorType RowPrimitive::infer(Inference& given) const {
  if (!is_float(given.in[0].dtype))
    fail(Code::InvalidModel, "expected a float tensor, got {}", given.in[0].dtype);
  return given.in[0];
}

Box RowPrimitive::footprint(size_t, const Box& out, const Sizes& sizes) const {
  Box box = out;
  for (const size_t axis : axes) box[axis] = {0, sizes.in[0][axis]};
  return box;
}

void RowPrimitive::for_each_row(const Operands& io,
                                const std::function<void(const Box&)>& visit) const {
  Box starts = io.out.window;
  for (const size_t axis : axes) starts[axis] = {0, 1};
  for_each_point(starts, [&](const Point& at) {
    Box row;
    for (const int64_t index : at) row.push_back({index, index + 1});
    for (const size_t axis : axes) row[axis] = {0, io.in[0].shape[axis]};
    visit(row);
  });
}

void RowPrimitive::map_row(const Operands& io, Box row,
                           const std::function<double(double)>& f) const {
  for (const size_t axis : axes) row[axis] = io.out.window[axis];
  for_each_point(row, [&](const Point& at) { io.out.set_real(at, f(io.in[0].real(at))); });
}

Expr RowPrimitive::row_length(const Scope& scope) const {
  Dim length = 1;
  for (const size_t axis : axes) length = length * scope.input(0).shape[axis];
  return cast(index_value(length), compute_type(scope.input(0).dtype));
}

TensorType Reduce::infer(Inference& given) const {
  TensorType result = given.in[0];
  if (!is_defined_for(combine, result.dtype))
    fail(Code::InvalidModel, "this reduction is not defined for {} tensors", result.dtype);
  for (const size_t axis : axes) result.shape[axis] = 1;
  return result;
}

void Reduce::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const DType type = is_float(x.dtype) ? DType::F64 : x.dtype;
  for_each_row(io, [&](const Box& row) {
    Scalar total = identity_of(combine, type);
    for_each_point(row, [&](const Point& at) { total = compute(combine, type, total, x.get(at)); });
    if (mean) total = compute(Op::Div, type, total, from_real(volume(row), type));
    Point at;
    for (const Interval& range : row) at.push_back(range.begin);
    io.out.set(at, total);
  });
}

Expr Reduce::element(Scope& scope, const Index& at) const {
  const Expr total =
      scope.across(combine, axes, at, [&](const Index& i) { return scope.read(0, i); });
  return mean ? total / row_length(scope) : total;
}

void Norm::reference(const Operands& io) const {
  for_each_row(io, [&](const Box& row) {
    const double length = volume(row);
    const double mean = centred ? sum_over(io.in[0], row, std::identity()) / length : 0;
    const double squares =
        sum_over(io.in[0], row, [&](double x) { return (x - mean) * (x - mean); });
    map_row(io, row, [&](double x) {
      if (!formula) return (x - mean) / std::sqrt(squares / length + epsilon);
      const std::array operands{from_real(x - mean, formula->type),
                                from_real(squares, formula->type)};
      return evaluate(formula, io.bindings, {}, operands).real();
    });
  });
}

Expr Norm::element(Scope& scope, const Index& at) const {
  const auto sum_of = [&](const Scope::Body& body) {
    return scope.across(Op::Add, axes, at, body);
  };
  const Expr mean =
      centred ? sum_of([&](const Index& i) { return scope.read(0, i); }) / row_length(scope)
              : number(0, scope.input(0).dtype);
  const auto deviation = [&](const Index& i) { return scope.read(0, i) - mean; };
  const Expr squares = sum_of([&](const Index& i) { return deviation(i) * deviation(i); });
  if (formula) return with_operands(formula, std::array{deviation(at), squares});
  return deviation(at) * (1 / apply(Op::Sqrt, squares / row_length(scope) + epsilon));
}

void Softmax::reference(const Operands& io) const {
  for_each_row(io, [&](const Box& row) {
    double top = -std::numeric_limits<double>::infinity();
    for_each_point(row, [&](const Point& at) { top = std::max(top, io.in[0].real(at)); });
    const double sum = sum_over(io.in[0], row, [&](double x) { return std::exp(x - top); });
    map_row(io, row, [&](double x) {
      return logarithm ? x - top - std::log(sum) : std::exp(x - top) / sum;
    });
  });
}

Expr Softmax::element(Scope& scope, const Index& at) const {
  const Expr top =
      scope.across(Op::Max, axes, at, [&](const Index& i) { return scope.read(0, i); });
  const auto weight = [&](const Index& i) { return apply(Op::Exp, scope.read(0, i) - top); };
  const Expr sum = scope.across(Op::Add, axes, at, weight);
  return logarithm ? scope.read(0, at) - top - apply(Op::Log, sum) : weight(at) * (1 / sum);
}

}  // namespace keel::core
