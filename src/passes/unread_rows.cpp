// A classifier reads one token of a transformer's last block, so the others need not be computed.
#include <algorithm>

#include "graph/dim_bounds.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

// The part of a value that is read.
struct ReadRows {
  size_t axis = 0;
  Interval range;
};
using InputAxes = std::vector<std::optional<size_t>>;

// If the node's elements are independent along an axis, the axis of each input that goes with it.
// An input that is needed whole has none.
std::optional<InputAxes> axes_behind(const Graph& graph, const Node& node, size_t axis) {
  InputAxes axes(node.inputs.size());
  const auto shape_of = [&](size_t input) { return graph[node.inputs[input]].type.shape; };
  const size_t rank = node.type.rank();
  if (const auto* map = node.as<Map>(); map && map->reads_only_operands()) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const size_t missing = rank - shape_of(i).size();
      if (axis >= missing && !shape_of(i)[axis - missing].is(1)) axes[i] = axis - missing;
    }
  } else if (const auto* norm = node.as<Norm>(); norm && !std::ranges::count(norm->axes, axis)) {
    axes[0] = axis;
  } else if (const auto* product = node.as<MatMul>(); product && axis + 2 == rank) {
    axes[0] = axis;
    if (product->epilogue.residual) axes.back() = axis;
  } else if (node.as<Attention>() && axis == 2) {
    axes[0] = axis;
    if (axes.size() > 3) axes[3] = axis;
  } else if (const auto* view = node.as<View>()) {
    for (size_t from = 0; from < view->source.size(); ++from)
      if (axis_kept_whole(*view, shape_of(0), from) == axis) axes[0] = from;
    if (!axes[0]) return std::nullopt;
  } else {
    return std::nullopt;
  }
  for (size_t i = 0; i < axes.size(); ++i)
    if (axes[i] && shape_of(i)[*axes[i]] != node.type.shape[axis]) return std::nullopt;
  return axes;
}

bool leaves_most_unread(const Interval& range, const Dim& size) {
  return range.begin >= 0 && range.size() > 0 && provably_less(range.end - 1, size) &&
         2 * static_cast<double>(range.size()) <= typical(size);
}

std::optional<ReadRows> rows_read_by(const Graph& graph, const Node& node) {
  const auto* view = node.as<View>();
  for (size_t axis = 0; view && view->conditions.empty() && axis < view->source.size(); ++axis) {
    const Range range = range_of(view->source[axis]);
    if (range.low >= 0 && range.high < Dim::kMaxExtent &&
        leaves_most_unread({range.low, range.high + 1}, graph[node.inputs[0]].type.shape[axis]))
      return ReadRows{axis, {range.low, range.high + 1}};
  }
  return std::nullopt;
}

// For each value of which only some rows are to be computed, those.
std::vector<std::optional<ReadRows>> find_read_rows(const Graph& graph) {
  std::vector<std::optional<ReadRows>> rows(graph.nodes.size());
  std::vector<bool> is_whole(graph.nodes.size());
  for (const Port& output : graph.outputs) is_whole[output.value] = true;
  const auto read = [&](ValueId value, const std::optional<ReadRows>& more) {
    std::optional<ReadRows>& all = rows[value];
    if (!more || (all && all->axis != more->axis))
      is_whole[value] = true;
    else if (!all)
      all = more;
    else
      all->range = {std::min(all->range.begin, more->range.begin),
                    std::max(all->range.end, more->range.end)};
  };
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    std::optional<ReadRows>& own = rows[value];
    const bool is_part =
        own && !is_whole[value] && leaves_most_unread(own->range, node.type.shape[own->axis]);
    const auto axes = is_part ? axes_behind(graph, node, own->axis) : std::nullopt;
    if (!axes) own.reset();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!axes)
        read(node.inputs[i], rows_read_by(graph, node));
      else if (const std::optional<size_t> axis = (*axes)[i])
        read(node.inputs[i], ReadRows{*axis, own->range});
      else
        read(node.inputs[i], std::nullopt);
    }
  }
  return rows;
}

// The node, of inputs that have only the rows that it needs.
Value with_fewer_rows(const Node& node, const Values& inputs, const InputAxes& axes,
                      const ReadRows& rows) {
  Builder& builder = inputs[0].builder();
  if (const auto* view = node.as<View>())
    return with_axis_resized(*view, inputs[0], *axes[0], rows.axis);
  if (!node.as<Map>()) return builder.add(node.op, inputs);
  Map map = *node.as<Map>();
  map.result.shape[rows.axis] = rows.range.size();
  return builder.add(map, inputs);
}

}  // namespace

Graph skip_unread_rows(const Graph& graph) {
  const std::vector<std::optional<ReadRows>> rows = find_read_rows(graph);
  std::map<ValueId, Value> parts;  // The rows that are computed, by the old value.
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, Values inputs) -> Value {
    const auto has_part = [&](ValueId input) { return parts.contains(input); };
    const std::optional<ReadRows>& own = rows[rewrite.current()];
    if (node.as<View>() && !own && has_part(node.inputs[0])) {
      View view = *node.as<View>();
      const ReadRows& held = *rows[node.inputs[0]];
      view.source[held.axis] = view.source[held.axis] - held.range.begin;
      return rewrite.builder().add(view, {parts[node.inputs[0]]});
    }
    // Up to the first layer, fusion computes only what is read in any case.
    if (!own || (node.role() != Role::Matrix && std::ranges::none_of(node.inputs, has_part)))
      return {};
    const InputAxes axes = *axes_behind(graph, node, own->axis);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!axes[i]) continue;
      const ValueId input = node.inputs[i];
      const int64_t skipped = has_part(input) ? rows[input]->range.begin : 0;
      inputs[i] = slice(has_part(input) ? parts[input] : inputs[i], *axes[i],
                        own->range.begin - skipped, own->range.size());
    }
    parts[rewrite.current()] = with_fewer_rows(node, inputs, axes, *own);
    return {};  // Nothing reads the whole, so it is pruned.
  });
}

}  // namespace keel::core
