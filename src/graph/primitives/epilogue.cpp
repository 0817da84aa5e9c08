#include "graph/primitives/epilogue.h"

#include <cmath>

#include "graph/graph.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core {

TensorType Epilogue::infer(Inference& given, Shape shape, size_t channel_axis) const {
  ensure(given.in.size() == residual_input() + residual, "an epilogue has its inputs");
  const DType x = given.in[0].dtype;
  if (is_plain()) {
    ensure(!scale && !residual_formula && x != DType::F8, "a quantised node names its result");
    for (const TensorType& input : given.in)
      if (input.dtype != x)
        fail(Code::InvalidModel, "operands of types {} and {} do not match", x, input.dtype);
    if (!is_defined_for(Op::Add, x))
      fail(Code::InvalidModel, "expected numbers, got a {} tensor", x);
  } else {
    const DType weights = given.in[1].dtype;
    ensure(compute_type(x) == DType::F32 ? weights == x : is_eight_bit(x) && weights == DType::I8,
           "a matrix primitive's operands go together");
    ensure(compute_type(*result) == (activation ? activation->type : DType::F32),
           "an epilogue's formula has its type");
  }
  for (size_t which = kBiasInput; which < residual_input(); ++which) {
    const Shape& vector = given.in[which].shape;
    const Complaint misfit{"a bias of shape {} does not fit {} output channels", vector,
                           shape[channel_axis]};
    given.requirements.equal(std::ssize(vector), 1, misfit);
    given.requirements.equal(vector[0], shape[channel_axis], misfit);
  }
  ensure(!residual || given.in.back().shape == shape, "a residual has the output's shape");
  return {result.value_or(x), std::move(shape)};
}

Expr Epilogue::term(const Expr& x, const Expr& weight) const {
  if (is_plain() || is_float(x->type)) return x * weight;
  return cast(x, DType::I32) * cast(weight, DType::I32);
}

Box Epilogue::footprint(size_t which, const Box& out, size_t channel_axis) const {
  return which < residual_input() ? Box{out[channel_axis]} : out;
}

void Epilogue::finish(double sum, const Operands& io, const Point& at, size_t channel_axis) const {
  if (scale) sum *= io.in[scale_input()].real({at[channel_axis]});
  if (bias) sum += io.in[kBiasInput].real({at[channel_axis]});
  if (residual) {
    const Scalar element = io.in.back().get(at);
    sum += residual_formula ? evaluate(residual_formula, io.bindings, at, {&element, 1}).real()
                            : to_real(element, io.in.back().dtype);
  }
  const Scalar value = from_real(sum, is_plain() ? compute_type(io.out.dtype) : DType::F32);
  io.out.set(at, activation ? evaluate(activation, io.bindings, at, {&value, 1}) : value);
}

Expr Epilogue::finish(const Expr& sum, Scope& scope, const Index& at, size_t channel_axis) const {
  const Expr factor = scale ? scope.read(scale_input(), {at[channel_axis]}) : Expr();
  const Expr offset = bias ? scope.read(kBiasInput, {at[channel_axis]}) : Expr();
  return formula(sum, factor, offset, residual ? scope.read(residual_input(), at) : Expr());
}

Expr Epilogue::formula(Expr sum, const Expr& factor, const Expr& offset, const Expr& added) const {
  const auto real = [&](const Expr& x) { return is_plain() ? x : cast(x, DType::F32); };
  sum = real(sum);
  if (scale) sum = sum * real(factor);
  if (bias) sum = sum + real(offset);
  if (residual)
    sum = sum + (residual_formula ? with_operands(residual_formula, {&added, 1}) : real(added));
  return activation ? with_operands(activation, {&sum, 1}) : sum;
}

bool is_plain(const Node& node) { return epilogue_of(node).is_plain(); }

Epilogue epilogue_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->epilogue;
  return node.as<MatMul>() ? node.as<MatMul>()->epilogue : Epilogue();
}

std::optional<Ramp> Ramp::from(const Expr& activation) {
  Ramp ramp;
  if (!activation) return ramp;
  Expr x = activation;
  for (const auto& [op, bound] : {std::pair{Op::Min, &ramp.high}, {Op::Max, &ramp.low}}) {
    if (x->op != op || !x[1].number() || std::isnan(*x[1].number())) continue;
    *bound = static_cast<float>(*x[1].number());
    x = Expr(x[0]);
  }
  const Expr input = operand(0, DType::F32);
  if (x->op == Op::Select && x[0] == (input < 0) && x[2] == input && x[1]->op == Op::Mul &&
      x[1][0] == input && x[1][1].number()) {
    ramp.slope = static_cast<float>(*x[1][1].number());
    return ramp;
  }
  return x == input ? std::optional(ramp) : std::nullopt;
}

}  // namespace keel::core
