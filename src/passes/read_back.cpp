// A part of a Concat that has other readers is stored, and then copied. If those read it back from
// the Concat, one kernel computes it there.
#include <algorithm>

#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

// For each part that is to be read back, its Concat, which is its first reader.
std::map<ValueId, ValueId> find_parts_to_read_back(const Graph& graph, const Target& target) {
  // Starting a kernel costs as much as copying this, and a larger Concat should not be kept alive.
  constexpr double kLargestConcat = 1 << 21;
  const std::vector<bool> is_coordinate = find_coordinates(graph, graph.outputs);
  const std::vector<bool> is_activation = find_activations(graph);
  const std::vector<int> uses = graph.use_counts();
  std::map<ValueId, ValueId> first_readers;
  for (ValueId value = 0; value < graph.nodes.size(); ++value)
    for (const ValueId input : graph[value].inputs) first_readers.try_emplace(input, value);

  std::map<ValueId, ValueId> concats;
  for (const Node& layer : graph.nodes) {
    if (!layer.as<Conv>() && !layer.as<MatMul>()) continue;
    const ValueId whole = layer.inputs[0];
    const Node& node = graph[whole];
    const size_t axis = layer.as<Conv>() ? 1 : node.type.rank() - 1;
    const int64_t multiple = target.channel_multiple(target.matrix_type(node.type.dtype));
    // A layer writes its part in place.
    const auto is_copied = [&](ValueId part) {
      return !graph[part].stands_alone() &&
             provably_multiple(graph[part].type.shape[axis], multiple);
    };
    if (!node.as<Concat>() || node.as<Concat>()->axis != axis || is_coordinate[whole] ||
        typical(product(node.type.shape)) > kLargestConcat ||
        !std::ranges::all_of(node.inputs, is_copied))
      continue;
    for (const ValueId part : node.inputs)
      if ((graph[part].as<Map>() || graph[part].as<Concat>()) && uses[part] > 1 &&
          first_readers[part] == whole && is_activation[part] && !is_coordinate[part])
        concats[part] = whole;
  }
  return concats;
}

}  // namespace

Graph read_parts_back(const Graph& graph, const Target& target) {
  const std::map<ValueId, ValueId> concats = find_parts_to_read_back(graph, target);
  std::map<ValueId, Value> slices;  // By the part, once its Concat is made.
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, Values inputs) {
    for (size_t i = 0; i < inputs.size(); ++i)
      if (const auto found = slices.find(node.inputs[i]); found != slices.end())
        inputs[i] = found->second;
    const Value result = rewrite.builder().add(node.op, inputs);
    Dim start = 0;
    for (size_t i = 0; node.as<Concat>() && i < inputs.size(); ++i) {
      const size_t axis = node.as<Concat>()->axis;
      const Dim size = inputs[i].shape()[axis];
      const auto found = concats.find(node.inputs[i]);
      if (found != concats.end() && found->second == rewrite.current())
        if (const Value part = slice(result, axis, start, size); part.type() == inputs[i].type())
          slices[node.inputs[i]] = part;
      start = start + size;
    }
    return result;
  });
}

}  // namespace keel::core
