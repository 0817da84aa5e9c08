#include "backend/cuda/matrix/epilogue_pass.h"

#include "backend/cuda/matrix/operands.h"

namespace keel::core::cuda {

std::optional<LoopNest> epilogue_pass(const Step& step, Fusion fused) {
  if (fused == Fusion::All) return std::nullopt;
  const Access& out = step.output;
  const Axes order = plain_layout(*step.node, out.type.rank()).order;
  LoopNest nest;
  Index at = out.origin;
  for (const size_t axis : order) {
    const Dim variable = Dim::variable(static_cast<int>(axis), out.extent[axis]);
    if (!variable.is(0)) nest.kept.push_back(variable);
    at[axis] = at[axis] + variable;
  }
  const auto read = [&](size_t slot, const Index& index) {
    return (slot < step.inputs.size() ? step.inputs[slot] : out).load(slot, index, truth(true));
  };

  const Epilogue epilogue = epilogue_of(*step.node);
  const Expr sum = read(step.inputs.size(), at);
  Expr value = sum;
  if (fused == Fusion::None && epilogue.bias)
    value = value + read(Epilogue::kBiasInput, {at[order.back()]});
  if (fused == Fusion::None && epilogue.residual)
    value = value + read(epilogue.residual_input(), at);
  if (epilogue.activation) value = with_operands(epilogue.activation, {&value, 1});
  if (value == sum) return std::nullopt;
  nest.value = value;
  nest.address = out.address(at);
  nest.stores = truth(true);
  nest.merge_loops();
  return nest;
}

}  // namespace keel::core::cuda
