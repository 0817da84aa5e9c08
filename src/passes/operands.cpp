#include "passes/operands.h"

#include "passes/rewrite.h"

namespace keel::core {

std::optional<std::pair<Value, Value>> operands_of(Op op, const Map* map, const Values& inputs) {
  if (!map || map->formula->op != op) return std::nullopt;
  const Expr& x = map->formula;
  if (x[0]->op != Op::Operand || x[1]->op != Op::Operand) return std::nullopt;
  return std::pair{inputs[x[0]->slot], inputs[x[1]->slot]};
}

std::optional<std::pair<Value, Value>> operands_of(Op op, Value x) {
  return operands_of(op, x.as<Map>(), inputs_of(x));
}

Value other_operand(Op op, Value x, Value known) {
  const auto both = operands_of(op, x);
  if (!both) return {};
  return both->first == known ? both->second : both->second == known ? both->first : Value();
}

}  // namespace keel::core
