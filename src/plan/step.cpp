#include "plan/step.h"

namespace keel::core {

std::vector<Box> footprints(const Step& step, const Box& out, const Bindings& bindings) {
  const size_t count = step.node->inputs.size();
  Sizes sizes{bindings, {}, bindings(step.output.type.shape)};
  for (size_t i = 0; i < count; ++i) sizes.in.push_back(bindings(step.inputs[i].type.shape));
  std::vector<Box> boxes(count);
  for (size_t i = 0; i < count; ++i) boxes[i] = step.node->op->footprint(i, out, sizes);
  return boxes;
}

void add_nest(Step& step, const Program& program, const Target& target) {
  try {
    if (target.optimises() && step.node->role() != Role::Opaque) step.nest = lower(step, program);
  } catch (const Error& error) {
    throw error.at(step.node->blame());
  }
}

Step windowed(const Step& step, const Program& program, const Box& out, const Bindings& bindings) {
  ensure(step.input_values == step.node->inputs, "a windowed step is of one node");
  Step part = step;
  part.output = step.output.narrowed(out);
  const std::vector<Box> boxes = footprints(step, out, bindings);
  for (size_t i = 0; i < boxes.size(); ++i) part.inputs[i] = step.inputs[i].narrowed(boxes[i]);
  if (step.nest.value) part.nest = lower(part, program);
  return part;
}

}  // namespace keel::core
