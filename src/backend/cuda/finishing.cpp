#include "backend/cuda/finishing.h"

namespace keel::core::cuda {

std::optional<LoopNest> finishing_nest(const Step& step, Finish done) {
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
  if (done == Finish::Nothing && epilogue.bias)
    value = value + read(Epilogue::kBiasInput, {at[order.back()]});
  if (done == Finish::Nothing && epilogue.residual)
    value = value + read(epilogue.residual_input(), at);
  if (done != Finish::All && epilogue.activation)
    value = with_operands(epilogue.activation, {&value, 1});
  if (value == sum) return std::nullopt;
  nest.value = value;
  nest.address = out.address(at);
  nest.stores = truth(true);
  nest.merge_loops();
  return nest;
}

}  // namespace keel::core::cuda
