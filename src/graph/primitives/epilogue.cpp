#include "graph/primitives/epilogue.h"

#include <cmath>

namespace keel::core {

void Epilogue::check(Inference& given, const TensorType& result, size_t channel_axis) const {
  ensure(given.in.size() == residual_input() + residual, "an epilogue has its inputs");
  for (const TensorType& input : given.in)
    if (input.dtype != result.dtype)
      fail(Code::InvalidModel, "operands of types {} and {} do not match", result.dtype,
           input.dtype);
  if (!is_defined_for(Op::Add, result.dtype))
    fail(Code::InvalidModel, "expected numbers, got a {} tensor", result.dtype);
  if (bias) {
    const Shape& shape = given.in[kBiasInput].shape;
    const Complaint misfit{"a bias of shape {} does not fit {} output channels", shape,
                           result.shape[channel_axis]};
    given.requirements.equal(std::ssize(shape), 1, misfit);
    given.requirements.equal(shape[0], result.shape[channel_axis], misfit);
  }
  ensure(!residual || given.in.back().shape == result.shape, "a residual has the output's shape");
}

Box Epilogue::footprint(size_t which, const Box& out, size_t channel_axis) const {
  return bias && which == kBiasInput ? Box{out[channel_axis]} : out;
}

void Epilogue::finish(double sum, const Operands& io, const Point& at, size_t channel_axis) const {
  if (bias) sum += io.in[kBiasInput].real({at[channel_axis]});
  if (residual) sum += io.in.back().real(at);
  const Scalar value = from_real(sum, compute_type(io.out.dtype));
  io.out.set(at, activation ? evaluate(activation, io.bindings, at, {&value, 1}) : value);
}

Expr Epilogue::finish(Expr sum, Scope& scope, const Index& at, size_t channel_axis) const {
  if (bias) sum = sum + scope.read(kBiasInput, {at[channel_axis]});
  if (residual) sum = sum + scope.read(residual_input(), at);
  return activation ? with_operands(activation, {&sum, 1}) : sum;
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
