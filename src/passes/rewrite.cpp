#include "passes/rewrite.h"

#include "graph/elementwise.h"
#include "graph/primitives/source.h"

namespace keel::core {

Graph Rewrite::run(const Graph& graph, const Rule& rule) {
  Rewrite rewrite(graph);
  Builder& builder = rewrite.builder_;
  const std::vector<int> uses = graph.use_counts();
  Values made(graph.nodes.size());
  for (const auto& [name, value] : graph.inputs)
    made[value] = builder.add_input(name, graph[value].type);

  for (ValueId value = 0; value < made.size(); ++value) {
    const Node& node = graph[value];
    Value& result = made[value];
    builder.set_origins(node.origins);
    rewrite.current_ = value;
    if (const auto* source = node.as<Constant>()) result = builder.add_constant(source->tensor);
    if (!result) {
      Values inputs;
      for (const ValueId input : node.inputs) inputs.push_back(made[input]);
      try {
        result = rule(rewrite, node, inputs);
        if (!result) result = builder.add(node.op, inputs);
      } catch (const Error& error) {
        throw error.at(node.blame());
      }
    }
    if (result.shape() != node.type.shape ||
        compute_type(result.dtype()) != compute_type(node.type.dtype))
      fail(Code::Internal, "a pass turned {} from {} {} into {} {}", node.blame(), node.type.dtype,
           node.type.shape, result.dtype(), result.shape());
    rewrite.uses_[result.id()] += uses[value];
  }

  for (const Port& output : graph.outputs) {
    builder.set_origins(graph[output.value].origins);
    builder.add_output(output.name, cast(made[output.value], graph.type_of(output).dtype));
  }
  return builder.finish();
}

int Rewrite::uses(Value value) const {
  const auto found = uses_.find(value.id());
  return found == uses_.end() ? 0 : found->second;
}

Values inputs_of(Value value) {
  Values inputs;
  for (const ValueId input : value.builder().graph()[value.id()].inputs)
    inputs.emplace_back(&value.builder(), input);
  return inputs;
}

}  // namespace keel::core
