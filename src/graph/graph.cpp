#include "graph/graph.h"

#include <utility>

#include "graph/primitives/count.h"

namespace keel::core {
namespace {

bool fits(const Extents& given, const Shape& declared) {
  return std::ranges::equal(given, declared, [](int64_t size, const Dim& wanted) {
    return wanted.value() ? wanted.is(size) : size >= 0 && size <= Dim::kMaxExtent;
  });
}

void for_each_root(Graph& graph, const std::function<void(ValueId&)>& visit) {
  for (auto* ports : {&graph.inputs, &graph.outputs})
    for (Port& port : *ports) visit(port.value);
  for (Pause& pause : graph.pauses) {
    if (pause.measures) visit(pause.measures->value);
    for (auto* changes : {&pause.variables, &pause.appends})
      for (std::pair<ValueId, ValueId> entry : std::exchange(*changes, {})) {
        visit(entry.first);
        visit(entry.second);
        changes->insert(entry);
      }
  }
}

}  // namespace

std::map<ValueId, ValueId> Pause::changes() const {
  std::map<ValueId, ValueId> all = variables;
  all.insert(appends.begin(), appends.end());
  return all;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(nodes.size());
  for (const Node& node : nodes)
    for (const ValueId input : node.inputs) ++counts[input];
  for (const Port& output : outputs) ++counts[output.value];
  return counts;
}

void Graph::prune() {
  std::vector<bool> needed(nodes.size());
  for_each_root(*this, [&](ValueId value) { needed[value] = true; });
  for (ValueId value = nodes.size(); value-- > 0;) {
    if (nodes[value].as<Count>()) needed[value] = true;
    if (needed[value])
      for (const ValueId input : nodes[value].inputs) needed[input] = true;
  }

  std::vector<Node> kept;
  std::vector<ValueId> moved_to;
  for (ValueId value = 0; value < nodes.size(); ++value) {
    moved_to.push_back(kept.size());
    if (!needed[value]) continue;
    for (ValueId& input : nodes[value].inputs) input = moved_to[input];
    kept.push_back(std::move(nodes[value]));
  }
  moved_to.push_back(kept.size());
  replace_nodes(std::move(kept), moved_to);
}

void Graph::replace_nodes(std::vector<Node> replacements, const std::vector<ValueId>& moved_to) {
  nodes = std::move(replacements);
  for_each_root(*this, [&](ValueId& value) { value = moved_to[value]; });
  for (Pause& pause : pauses) pause.position = moved_to[pause.position];
}

void Graph::remove_pause(size_t which) {
  (which + 1 < pauses.size() ? pauses[which + 1].requirements : requirements)
      .prepend(pauses[which].requirements);
  pauses.erase(pauses.begin() + static_cast<ptrdiff_t>(which));
  for (Pause& pause : pauses)
    if (pause.target > which) --pause.target;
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
    bindings.symbols.push_back(
        source.formula || source.from_data ? 0 : input_shapes[source.input][source.axis]);
  derive(bindings);
  requirements.check(bindings);
  return bindings;
}

void Graph::derive(Bindings& bindings) const {
  for (size_t id = 0; id < symbols.size(); ++id) {
    const SymbolSource& source = symbols[id];
    if (source.formula) bindings.symbols[id] = evaluate(source.formula, bindings).integer();
    if (source.is_held)
      bindings.symbols[id] =
          std::clamp<int64_t>(bindings.saturated(*source.most), 0, Dim::kMaxExtent);
  }
}

}  // namespace keel::core
