#include "passes/count_holding.h"

#include <algorithm>

#include "graph/held_counts.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/count.h"

namespace keel::core {
namespace {

int symbol_of(const Pause& pause) { return pause.measures->first_symbol; }

// The symbols of the pauses that a Count could replace.
std::set<int> find_candidates(const Graph& graph) {
  std::set<size_t> targets;
  for (const Pause& pause : graph.pauses)
    if (pause.jumps_if) targets.insert(pause.target);
  std::set<int> symbols;
  for (size_t i = 0; i < graph.pauses.size(); ++i) {
    const Pause& pause = graph.pauses[i];
    if (pause.only_measures() && !targets.contains(i) &&
        product(graph[pause.measures->value].type.shape).is(1) &&
        graph.symbols[symbol_of(pause)].most)
      symbols.insert(symbol_of(pause));
  }
  // A symbol's formula is evaluated on the host, so a count that it uses must keep its pause.
  for (const SymbolSource& source : graph.symbols)
    if (source.formula)
      for_each_node({source.formula}, [&](const Expr& part) {
        for (const int id : symbols_in(part->dim)) symbols.erase(id);
      });
  return symbols;
}

// A size of the node that cannot be left to the device.
std::optional<Dim> find_obstacle(const Graph& graph, const Node& node, const HeldCounts& held) {
  for (const Dim& size : node.type.shape)
    if (!held.is_bounded(size)) return size;
  if (!node.as<Conv>()) return std::nullopt;
  // Only the batch may be counted. An image's edge decides what its padding is.
  const Shape& image = graph[node.inputs[0]].type.shape;
  Shape sizes = graph[node.inputs[1]].type.shape;
  sizes.insert(sizes.end(), image.begin() + 1, image.end());
  sizes.insert(sizes.end(), node.type.shape.begin() + 1, node.type.shape.end());
  const auto found = std::ranges::find_if(sizes, [&](const Dim& x) { return held.are_in(x); });
  return found == sizes.end() ? std::nullopt : std::optional(*found);
}

// A count in `symbols` that must keep its pause: the latest one in the first size that cannot stay
// on the device. Its pause reads the earlier counts too.
std::optional<int> find_needed_pause(const Graph& graph, const std::set<int>& symbols) {
  HeldCounts held;
  auto pause = graph.pauses.begin();
  for (ValueId value = 0; value <= graph.nodes.size(); ++value) {
    for (; pause != graph.pauses.end() && pause->position == value; ++pause) {
      if (!pause->measures || !symbols.contains(symbol_of(*pause))) {
        held = {};
        continue;
      }
      const Dim& most = *graph.symbols[symbol_of(*pause)].most;
      if (!held.is_bounded(most)) return symbol_of(*pause);
      held.add(symbol_of(*pause), most);
    }
    if (value == graph.nodes.size() || held.empty()) continue;
    if (const std::optional<Dim> size = find_obstacle(graph, graph[value], held))
      return *held.in(*size).rbegin();
  }
  return std::nullopt;
}

// Each Count takes the one before it in its stage, which keeps them in order.
void add_count_nodes(Graph& graph, const std::set<int>& symbols) {
  std::vector<Node> nodes;
  std::vector<ValueId> moved_to;
  std::vector<size_t> positions;  // Of the pauses, among the new nodes.
  std::vector<ValueId> previous;  // Empty, or the last Count of this stage.
  auto pause = graph.pauses.begin();
  for (ValueId value = 0; value <= graph.nodes.size(); ++value) {
    for (; pause != graph.pauses.end() && pause->position == value; ++pause) {
      if (pause->measures && symbols.contains(symbol_of(*pause))) {
        const ValueId element = moved_to[pause->measures->value];
        Node count{std::make_shared<Count>(symbol_of(*pause)),
                   {element},
                   {DType::I64, {Count::kFirstSize + 1}},
                   nodes[element].origins};
        count.inputs.insert(count.inputs.end(), previous.begin(), previous.end());
        previous = {nodes.size()};
        nodes.push_back(std::move(count));
      } else {
        previous.clear();
      }
      positions.push_back(nodes.size());
    }
    moved_to.push_back(nodes.size());
    if (value == graph.nodes.size()) break;
    for (ValueId& input : nodes.emplace_back(std::move(graph.nodes[value])).inputs)
      input = moved_to[input];
  }
  graph.replace_nodes(std::move(nodes), moved_to);
  for (size_t i = 0; i < positions.size(); ++i) graph.pauses[i].position = positions[i];
}

}  // namespace

bool hold_counts(Graph& graph) {
  std::set<int> symbols = find_candidates(graph);
  while (const std::optional<int> needed = find_needed_pause(graph, symbols))
    symbols.erase(*needed);
  if (symbols.empty()) return false;
  add_count_nodes(graph, symbols);
  for (size_t i = graph.pauses.size(); i-- > 0;)
    if (graph.pauses[i].measures && symbols.contains(symbol_of(graph.pauses[i])))
      graph.remove_pause(i);
  for (const int id : symbols) graph.symbols[id].is_held = true;
  return true;
}

}  // namespace keel::core
