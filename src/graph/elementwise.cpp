#include "graph/elementwise.h"

#include "graph/movement.h"
#include "graph/primitives/map.h"

namespace keel::core {

Value map_all(const Values& inputs, const Formula& formula, std::optional<DType> dtype) {
  Builder& builder = inputs.front().builder();
  Shape shape;
  for (const Value& input : inputs) shape = broadcast_shapes(builder, shape, input.shape());

  // A single element that is known before the run joins the formula.
  Values tensors;
  std::vector<Expr> operands;
  for (const Value& input : inputs) {
    const auto known =
        product(input.shape()).is(1) ? builder.known_elements(input.id()) : std::nullopt;
    if (known) {
      operands.push_back(known->front());
      continue;
    }
    const Value fitted = broadcasts_to(input.shape(), shape) ? input : broadcast_to(input, shape);
    const auto slot = std::ranges::find(tensors, fitted) - tensors.begin();
    if (slot == std::ssize(tensors)) tensors.push_back(fitted);
    operands.push_back(operand(static_cast<int>(slot), input.dtype()));
  }
  const Expr expr = formula(operands);
  for (const Value& input : inputs)
    if (!dtype && compute_type(input.dtype()) == expr->type) dtype = input.dtype();
  const TensorType type{dtype.value_or(expr->type), shape};
  if (expr->op == Op::Operand && tensors[expr->slot].type() == type) return tensors[expr->slot];
  return builder.add(Map(type, expr), tensors);
}

Value apply(Op op, Value x) {
  return map([op](const Expr& a) { return apply(op, a); }, x);
}

Value apply(Op op, Value a, Value b) {
  return map([op](const Expr& x, const Expr& y) { return apply(op, x, y); }, a, b);
}

Value cast(Value x, DType to) {
  if (x.dtype() == to) return x;
  if (x.constant())
    return x.builder().add(Map({to, x.shape()}, cast(operand(0, x.dtype()), to)), {x});
  return map_all({x}, [to](std::span<const Expr> in) { return cast(in[0], to); }, to);
}

Value where(Value condition, Value yes, Value no) {
  return map([](const Expr& a, const Expr& b, const Expr& c) { return select(c, a, b); }, yes, no,
             condition);
}

Value copy_of(Value x) { return x.builder().add(Map(x.type(), operand(0, x.dtype())), {x}); }

Value generate(Builder& builder, const TensorType& type,
               const std::function<Expr(const Index&)>& element) {
  const Expr expr = element(axis_variables(type.shape));
  return builder.add(Map(type, cast(expr, compute_type(type.dtype))), {});
}

Value scalar(Builder& builder, double value, DType dtype) {
  return builder.add_constant(Tensor::of_scalar(dtype, from_real(value, dtype)));
}

Value vector_of(Builder& builder, const Shape& sizes) {
  return generate(builder, {DType::I64, {std::ssize(sizes)}}, [&](const Index& at) {
    Expr size = index_value(0);
    for (int64_t i = 0; i < std::ssize(sizes); ++i)
      size = select(nonnegative(at[0] - i), index_value(sizes[i]), size);
    return size;
  });
}

}  // namespace keel::core
