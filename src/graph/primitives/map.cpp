#include "graph/primitives/map.h"

namespace keel::core {
namespace {

constexpr const char* kZeroDivisor = "an integer is divided by zero";

bool divides_integers(const Expr& x) {
  return (x->op == Op::Div || x->op == Op::Rem) && !is_float(x->type);
}

}  // namespace

TensorType Map::infer(Inference& given) const {
  ensure(formula->type == compute_type(result.dtype), "a Map's formula has its type");
  for (const TensorType& input : given.in)
    ensure(broadcasts_to(input.shape, result.shape), "a Map's inputs broadcast to its shape");
  return result;
}

bool Map::can_fault() const {
  bool divides = false;
  for_each_node({formula}, [&](const Expr& part) { divides = divides || divides_integers(part); });
  return divides;
}

bool Map::reads_only_operands() const {
  bool plain = true;
  for_each_node({formula}, [&](const Expr& part) {
    plain = plain && part->op != Op::Index && part->op != Op::NonNegative;
  });
  return plain;
}

Box Map::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  return broadcast_footprint(out, sizes.in[which]);
}

void Map::reference(const Operands& io) const {
  std::vector<Expr> divisors;
  for_each_node({formula}, [&](const Expr& part) {
    if (divides_integers(part)) divisors.push_back(part[1]);
  });
  std::vector<TensorView> inputs = io.in;
  for (TensorView& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      if (input.shape[axis] == 1) input.strides[axis] = 0;
    const size_t missing = io.out.shape.size() - input.shape.size();
    input.strides.insert(input.strides.begin(), missing, 0);
    input.window.insert(input.window.begin(), missing, {});
  }
  std::vector<Scalar> operands(inputs.size());
  for_each_point(io.out.window, [&](const Point& at) {
    for (size_t i = 0; i < inputs.size(); ++i) operands[i] = inputs[i].get(at);
    for (const Expr& divisor : divisors)
      if (evaluate(divisor, io.bindings, at, operands).integer() == 0)
        throw Error(Code::InvalidInput, kZeroDivisor);
    io.out.set(at, evaluate(formula, io.bindings, at, operands));
  });
}

Expr Map::element(Scope& scope, const Index& at) const {
  std::vector<Expr> operands(scope.input_count());
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = scope.read(i, broadcast_index(at, scope.input(i).shape));
  const Expr placed = Rewriter(Substitution::of_axes(at))(formula);
  Expr value = with_operands(placed, operands);
  for_each_node({placed}, [&](const Expr& part) {
    if (divides_integers(part))
      value = scope.checked(~equal(with_operands(part[1], operands), 0), value, kZeroDivisor);
  });
  return value;
}

}  // namespace keel::core
