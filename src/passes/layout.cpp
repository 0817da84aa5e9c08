#include <algorithm>
#include <cmath>
#include <tuple>

#include "graph/dim_bounds.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"

#include "graph/primitives/map.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"

namespace keel::core {
namespace {

constexpr int64_t kTypicalSize = 256;

// With each axis variable 0, but for that of `axis`, which is `index`.
double typical_at(const Dim& x, size_t axis, int64_t index) {
  const auto leaf = [&](const Atom& atom) -> Range {
    if (atom.kind == Atom::Kind::Symbol) return {kTypicalSize, kTypicalSize};
    return axis_of(atom) == axis ? Range{index, index} : Range{0, 0};
  };
  return static_cast<double>(range_of(x, leaf).low);
}

// The order in which the View walks its source's memory most nearly straight.
Axes order_through(const View& view, const Shape& source, const Axes& source_order) {
  const size_t rank = view.shape.size();
  std::vector<double> steps(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    // An axis that repeats elements only moves the source every few steps.
    for (int64_t index = 1; index <= 64 && steps[axis] == 0; index *= 2) {
      double stride = 1;
      for (size_t i = source_order.size(); i-- > 0;) {
        const Dim& at = view.source[source_order[i]];
        steps[axis] += stride * (typical_at(at, axis, index) - typical_at(at, axis, 0));
        stride *= std::max(typical(source[source_order[i]]), 1.0);
      }
    }
    steps[axis] = steps[axis] == 0 ? HUGE_VAL : std::fabs(steps[axis]);
  }
  Axes order = Layout::row_major(rank).order;
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return steps[axis]; });
  return order;
}

// The order that suits what the node reads.
Axes inherited_order(const Graph& graph, const Node& node, const std::vector<Axes>& orders) {
  const size_t rank = node.type.rank();
  if (node.as<Attention>()) return {0, 2, 1, 3};  // So that joining the heads moves nothing.
  if (node.stands_alone()) return plain_layout(node, rank).order;
  if (const auto* view = node.as<View>())
    return order_through(*view, graph[node.inputs[0]].type.shape, orders[node.inputs[0]]);
  std::optional<ValueId> leader;
  const auto elements = [&](ValueId value) { return typical(product(graph[value].type.shape)); };
  // A broadcast weighs only as much as what it repeats.
  const auto weight = [&](ValueId value) {
    return std::min(elements(value),
                    elements(graph[value].as<View>() ? graph[value].inputs[0] : value));
  };
  for (const ValueId input : node.inputs) {
    if (graph[input].type.rank() == rank && !graph[input].as<Constant>() &&
        (!leader || weight(input) > weight(*leader)))
      leader = input;
    if (node.role() == Role::Sampling) break;
  }
  return leader ? orders[*leader] : Layout::row_major(rank).order;
}

// An axis of size 1 may stand anywhere in an order.
bool lie_alike(const Shape& shape, Axes a, Axes b) {
  for (Axes* order : {&a, &b})
    std::erase_if(*order, [&](size_t axis) { return shape[axis].is(1); });
  return a == b;
}

}  // namespace

double typical(const Dim& x) { return typical_at(x, 0, 0); }

Boundaries add_boundaries(Graph& graph, const Target& target) {
  Boundaries boundaries;
  std::vector<Node> nodes;
  std::vector<ValueId> moved_to;
  // With held counts, the two kinds of reader need different strides.
  const bool holds_counts = std::ranges::any_of(graph.symbols, &SymbolSource::is_held);
  std::map<std::tuple<ValueId, Axes, bool>, ValueId> shared;
  const auto add_copy = [&](ValueId source, Axes order) {
    const TensorType type = nodes[source].type;
    nodes.push_back({std::make_shared<Map>(type, operand(0, type.dtype)),
                     {source},
                     type,
                     nodes[source].origins});
    boundaries[nodes.size() - 1].order = std::move(order);
    return nodes.size() - 1;
  };

  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i] = moved_to[node.inputs[i]];
      if (!node.stands_alone() || nodes[input].as<Constant>()) continue;
      const Axes order = target.operand_order(node, i, nodes[input].type.rank());
      const auto [copy, is_new] =
          shared.try_emplace({input, order, holds_counts && node.role() == Role::Matrix});
      if (is_new) copy->second = add_copy(input, order);
      input = copy->second;
    }
    for (size_t i = 0; node.stands_alone() && i < node.inputs.size(); ++i)
      if (boundaries.contains(node.inputs[i]))
        boundaries[node.inputs[i]].readers.push_back({nodes.size(), i});
    moved_to.push_back(nodes.size());
    nodes.push_back(std::move(node));
  }
  for (Port& input : graph.inputs) input.value = moved_to[input.value];
  for (Port& output : graph.outputs) {
    const ValueId source = moved_to[output.value];
    output.value = add_copy(source, Layout::row_major(nodes[source].type.rank()).order);
  }
  graph.nodes = std::move(nodes);
  return boundaries;
}

std::vector<Axes> choose_orders(const Graph& graph, const Boundaries& boundaries) {
  // A value that is free to choose lies as its first boundary needs it.
  std::map<ValueId, Axes> wanted;
  for (const auto& [copy, boundary] : boundaries) {
    wanted[copy] = boundary.order;
    const ValueId source = graph[copy].inputs[0];
    if (graph[source].role() != Role::Source && !graph[source].stands_alone())
      wanted.try_emplace(source, boundary.order);
  }
  std::vector<Axes> orders;
  for (const Node& node : graph.nodes) {
    const auto found = wanted.find(orders.size());
    orders.push_back(found != wanted.end() ? found->second : inherited_order(graph, node, orders));
    if (!node.as<Map>() && !node.as<Concat>()) continue;
    for (const ValueId input : node.inputs)
      if (graph[input].as<Constant>() && graph[input].type.rank() == node.type.rank())
        orders[input] = orders.back();
  }
  return orders;
}

std::map<ValueId, ValueId> join_in_place(const Graph& graph, const std::vector<Axes>& orders,
                                         const Target& target) {
  std::vector<ValueId> concats;
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (node.as<Concat>() && node.as<Concat>()->axis == 1 &&
        lie_alike(node.type.shape, orders[value], Layout::channels_last(node.type.rank()).order))
      concats.push_back(value);
  }
  std::ranges::stable_sort(concats, std::greater(),
                           [&](ValueId value) { return graph[value].inputs.size(); });
  std::map<ValueId, ValueId> joined;
  for (const ValueId value : concats) {
    const Node& node = graph[value];
    if (const auto first = joined.find(node.inputs[0]); first != joined.end()) {
      const Node& whole = graph[first->second];
      if (whole.type.dtype == node.type.dtype &&
          !std::ranges::search(whole.inputs, node.inputs).empty())
        joined[value] = first->second;
      continue;
    }
    const auto can_join = [&](ValueId part) {
      const Node& maker = graph[part];
      const bool can_stride = maker.stands_alone()
                                  ? maker.as<Conv>() != nullptr
                                  : maker.role() != Role::Source && !maker.as<Concat>();
      return can_stride && maker.type.dtype == node.type.dtype && !joined.contains(part) &&
             std::ranges::count(node.inputs, part) == 1 &&
             provably_multiple(maker.type.shape[1], target.channel_multiple(node.type.dtype));
    };
    const auto has_own_kernel = [&](ValueId part) {
      return graph[part].as<Conv>() || is_costly_part(graph, node, part, target);
    };
    if (std::ranges::all_of(node.inputs, can_join) &&
        std::ranges::any_of(node.inputs, has_own_kernel))
      for (const ValueId part : node.inputs) joined[part] = value;
  }
  return joined;
}

}  // namespace keel::core
