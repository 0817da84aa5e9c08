#include "graph/graph.h"

#include <utility>

namespace keel::core {
namespace {

bool fits(const Extents& given, const Shape& declared) {
  return std::ranges::equal(given, declared, [](int64_t size, const Dim& wanted) {
    return wanted.value() ? wanted.is(size) : size >= 0 && size <= Dim::kMaxExtent;
  });
}

}  // namespace

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(nodes.size());
  for (const Node& node : nodes)
    for (const ValueId input : node.inputs) ++counts[input];
  for (const Port& output : outputs) ++counts[output.value];
  return counts;
}

void Graph::prune() {
  std::vector<bool> needed(nodes.size());
  for (const auto* ports : {&inputs, &outputs})
    for (const Port& port : *ports) needed[port.value] = true;
  for (ValueId value = nodes.size(); value-- > 0;)
    if (needed[value])
      for (const ValueId input : nodes[value].inputs) needed[input] = true;

  std::vector<Node> kept;
  std::vector<ValueId> moved_to(nodes.size());
  for (ValueId value = 0; value < nodes.size(); ++value) {
    if (!needed[value]) continue;
    moved_to[value] = kept.size();
    for (ValueId& input : nodes[value].inputs) input = moved_to[input];
    kept.push_back(std::move(nodes[value]));
  }
  nodes = std::move(kept);
  for (auto* ports : {&inputs, &outputs})
    for (Port& port : *ports) port.value = moved_to[port.value];
}

Bindings Graph::bind(const std::vector<Extents>& input_shapes) const {
  if (input_shapes.size() != inputs.size())
    fail(Code::InvalidInput, "the model takes {} inputs, not {}", inputs.size(),
         input_shapes.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (const Shape& declared = type_of(inputs[i]).shape; !fits(input_shapes[i], declared))
      fail(Code::InvalidInput, "input \"{}\" must have shape {}, but has shape {}", inputs[i].name,
           declared, input_shapes[i]);

  Bindings bindings;
  for (const SymbolSource& source : symbols)
    bindings.symbols.push_back(source.formula ? evaluate(source.formula, bindings).integer()
                                              : input_shapes[source.input][source.axis]);
  requirements.check(bindings);
  return bindings;
}

}  // namespace keel::core
