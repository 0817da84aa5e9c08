#include "passes/program.h"

#include <algorithm>

#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "graph/primitives/count.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"
#include "passes/quantise.h"

namespace keel::core {
namespace {

// `extents` are those that its strides are made for.
void store(Program& program, ValueId value, const Shape& extents) {
  const Node& node = program.graph[value];
  Placement& place = program.placements[value];
  place.buffer = program.buffers.size();
  place.strides = Layout{place.order, {}}.strides(extents);
  place.has_kernel = node.role() != Role::Source;
  program.buffers.push_back({node.type.dtype, product(node.type.shape), node.origins.front()});
}

// Gives a value a dense buffer of its own.
void store(Program& program, ValueId value) {
  store(program, value, program.graph[value].type.shape);
}

void store_in_concat(Program& program, ValueId part, ValueId concat) {
  const Node& node = program.graph[concat];
  Placement& whole = program.placements[concat];
  if (!whole.buffer) {
    whole.order = Layout::channels_last(node.type.rank()).order;
    store(program, concat);
    whole.has_kernel = false;
  }
  Placement& place = program.placements[part] = whole;
  place.has_kernel = !program.graph[part].as<Concat>();
  const ValueId first = place.has_kernel ? part : program.graph[part].inputs[0];
  for (size_t i = 0; node.inputs[i] != first; ++i)
    place.offset = place.offset + program.graph[node.inputs[i]].type.shape[1];
}

void store_count_table(Program& program) {
  CountTable& table = *program.counts;
  table.buffer = program.buffers.size();
  program.buffers.push_back({DType::I64, table.bytes() / size_of(DType::I64),
                             program.graph[table.records().front().value].origins.front()});
  for (const CountTable::Record& record : table.records())
    program.placements[record.value] = {
        {0}, table.buffer, {1}, static_cast<int64_t>(record.status), true};
}

// Whether an operand stays inside the buffer with every held count at its capacity. The plan's
// verifier asks that, as may a kernel that is launched at capacity.
bool fits_at_capacity(const Strided& operand, const Buffer& buffer, const HeldCounts& held) {
  const Shape strides = held.capacity(operand.strides);
  Dim last = operand.offset;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!provably_nonnegative(strides[axis])) return false;
    last = last + (held.capacity(operand.type.shape[axis]) - 1) * strides[axis];
  }
  return !held.are_in(operand.offset) && provably_less(last, held.capacity(buffer.elements));
}

// Lets a boundary's readers use its source's memory, if they can. A copy would have `extents`.
bool alias(Program& program, ValueId copy, const Boundary& boundary, const Shape& extents,
           const Target& target) {
  const Graph& graph = program.graph;
  const TensorType& type = graph[copy].type;
  const Index variables = axis_variables(type.shape);
  ValueId source = graph[copy].inputs[0];
  Index at = variables;
  const auto* view = graph[source].as<View>();
  if (view && view->conditions.empty() && !program.placements[source].buffer) {
    at = view->source;
    source = graph[source].inputs[0];
  }
  const Placement& from = program.placements[source];
  if (!from.buffer || graph[source].type.dtype != type.dtype) return false;
  std::optional<Affine> found = as_affine(from.offset + dot(at, from.strides), variables);
  if (!found) return false;

  const Shape plain = Layout{boundary.order, {}}.strides(extents);
  for (size_t axis = 0; axis < type.rank(); ++axis)
    if (type.shape[axis].is(1)) found->strides[axis] = plain[axis];
  const Strided operand{{type.dtype, extents}, found->strides, found->offset};
  const auto accepts = [&](const Boundary::Reader& reader) {
    return graph[reader.value].role() == Role::Matrix &&
           target.reads_in_place(graph[reader.value], reader.input, operand);
  };
  const bool is_plain = found->strides == plain && found->offset.is(0);
  if (!is_plain && (boundary.readers.empty() || !std::ranges::all_of(boundary.readers, accepts)))
    return false;
  if (program.counts) {
    const HeldCounts& held = program.counts->held();
    const bool moves = held.are_in(operand.strides) || held.are_in(operand.offset);
    if (moves && !is_plain) return false;
    if (held.are_in(type.shape) && !fits_at_capacity(operand, program.buffers[*from.buffer], held))
      return false;
  }
  program.placements[copy] = {boundary.order, from.buffer, found->strides, found->offset, false};
  return true;
}

// A matrix kernel that is launched at capacity needs strides that no count changes. Any other value
// is dense for the counts as they turn out.
Shape stored_extents(const Program& program, ValueId value, const Boundaries& boundaries,
                     const Target& target) {
  const Graph& graph = program.graph;
  const auto boundary = boundaries.find(value);
  const bool is_operand = boundary != boundaries.end() && !boundary->second.readers.empty();
  const Node& kernel = graph[is_operand ? boundary->second.readers.front().value : value];
  return program.counts && target.launches_at_capacity() && kernel.role() == Role::Matrix
             ? program.counts->held().capacity(graph[value].type.shape)
             : graph[value].type.shape;
}

Program place(Graph graph, const Target& target) {
  const Boundaries boundaries = add_boundaries(graph, target);
  const size_t count = graph.nodes.size();
  const HeldCounts held(graph);
  const std::vector<Axes> orders = choose_orders(graph, boundaries);
  std::map<ValueId, ValueId> joined = join_in_place(graph, orders, target);
  std::erase_if(joined,
                [&](const auto& part) { return held.are_in(graph[part.second].type.shape[1]); });
  std::vector<bool> stored(count);
  for (ValueId value = 0; value < count; ++value) {
    const Node& node = graph[value];
    stored[value] =
        node.stands_alone() || node.as<Input>() || node.as<Count>() || boundaries.contains(value);
  }
  for (const auto& [part, concat] : joined) stored[part] = stored[concat] = true;
  for (ValueId value = 0; value < count; ++value) {
    if (!target.has_pool_kernel(graph[value])) continue;
    const ValueId source = graph[value].inputs[0];
    if (stored[source] && orders[source].back() == 1 && orders[value].back() == 1)
      stored[value] = true;
  }
  stored = fuse(graph, std::move(stored), target);

  Program program{std::move(graph), {}, {}};
  for (const Axes& order : orders) program.placements.push_back({order});
  if (!held.empty()) {
    program.counts.emplace(program.graph, target);
    store_count_table(program);
  }
  for (ValueId value = 0; value < count; ++value) {
    if (!stored[value] || program.placements[value].buffer) continue;
    const Shape extents = stored_extents(program, value, boundaries, target);
    if (joined.contains(value))
      store_in_concat(program, value, joined.at(value));
    else if (!boundaries.contains(value) ||
             !alias(program, value, boundaries.at(value), extents, target))
      store(program, value, extents);
  }
  return program;
}

Program place_unoptimised(Graph graph, const Target& target) {
  add_boundaries(graph, target);
  Program program{std::move(graph), {}, {}};
  for (const Node& node : program.graph.nodes) {
    program.placements.push_back({Layout::row_major(node.type.rank()).order});
    if (!node.as<Constant>()) store(program, program.placements.size() - 1);
  }
  return program;
}

// These save arithmetic. Where a kernel is costly to start, others spend memory on wider layers and
// on weights, to save kernels.
Graph regroup_layers(const Graph& graph, const Target& target) {
  const bool widens = target.favours_wide_layers();
  Graph better = convolve_before_upsampling(widens ? fold_tables(graph) : graph, target);
  better = merge_linear_chains(better, target);
  if (widens) better = merge_siblings(pad_heads(join_shortcuts(better, target), target));
  return share_repeated_sums(better);
}

}  // namespace

int64_t Buffer::bytes(const Bindings& bindings) const {
  try {
    return checked_mul(bindings(elements), size_of(dtype));
  } catch (const Error& error) {
    throw error.at(to_string(*origin));
  }
}

Graph form_layers(const Graph& graph, const Target& target, std::span<const Exactness> outputs) {
  return fold_epilogues(split_long_rows(recognise(simplify(graph), target), target), target,
                        outputs);
}

Program optimise(const Graph& graph, const Target& target, const Calibration* calibration,
                 std::span<const Exactness> outputs) {
  if (!target.optimises()) return place_unoptimised(split_long_rows(graph, target), target);
  Graph better = form_layers(graph, target, outputs);
  better = multiply_integers(better, target);
  if (calibration) better = quantise(better, *calibration, target);
  better = skip_unread_rows(better);
  better = regroup_layers(better, target);
  better = align_channels(better, target);
  if (target.favours_wide_layers()) better = read_parts_back(better, target);
  if (target.launches_at_capacity() && !HeldCounts(graph).empty())
    better = pad_sums_to_capacity(better);
  better = simplify(better);
  if (target.pools_in_convolutions()) better = pool_in_convolutions(better);
  return place(choose_precision(better, target), target);
}

}  // namespace keel::core
