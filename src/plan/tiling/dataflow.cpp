#include "plan/tiling/dataflow.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "plan/tiling/aliases.h"

namespace keel::core::tiling {
namespace {

// Kernels work along the innermost axis in vectors, so only a longer one is ever cut.
constexpr int64_t kLongestUncut = 8192;
// Bounds the memory that planning takes.
constexpr size_t kMostKnownReads = 48;

// The axes that a step's kernel computes whole, or would be far slower without.
void mark_kernel_axes(const Step& step, const Graph& graph, std::vector<bool>& uncut) {
  const Node& node = *step.node;
  if (node.role() == Role::Opaque) uncut.assign(uncut.size(), true);
  if (node.role() == Role::Matrix) uncut[node.as<Conv>() ? 1 : uncut.size() - 1] = true;
  std::vector<ValueId> inside{step.value};
  for (size_t next = 0; next < inside.size(); ++next) {
    const Node& fused = graph[inside[next]];
    if (const auto* row = fused.as<RowPrimitive>())
      for (const size_t axis : row->axes) uncut[axis] = true;
    for (const ValueId input : fused.inputs)
      if (std::ranges::count(step.input_values, input) + std::ranges::count(inside, input) == 0)
        inside.push_back(input);
  }
}

}  // namespace

Box TileableShape::window_for(Box box) const {
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (uncut[axis] || box[axis].size() >= shape[axis] - shape[axis] / 8)
      box[axis] = {0, shape[axis]};
  return box;
}

double TileableShape::share_of(const Box& box) const {
  return volume(box) / std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

Dataflow::Dataflow(const Schedule& its_schedule, Bindings its_bindings, const Backend& its_backend,
                   Ports its_ports)
    : schedule(its_schedule),
      bindings(std::move(its_bindings)),
      backend(its_backend),
      ports(its_ports) {
  const Graph& graph = schedule.program.graph;
  for (const Node& node : graph.nodes) {
    Sizes own{bindings, {}, bindings(node.type.shape)};
    for (const ValueId input : node.inputs) own.in.push_back(sizes_[input].out);
    sizes_.push_back(std::move(own));
  }
  add_buffers();
  keep_aliases_strided();

  producer_of_.resize(graph.nodes.size());
  for (const Port& input : graph.inputs) add_producer(input.value, nullptr);
  first_step = producers.size();
  for (const Step& step : schedule.steps) add_producer(step.value, &step);
  known_reads_.resize(producers.size());
  for (size_t producer = first_step; producer < producers.size(); ++producer)
    if (const Box all = whole(producers[producer].tileable.shape); volume(all) > 0)
      for (const Read& read : reads(producer, all))
        producers[read.producer].readers.push_back(producer);
}

void Dataflow::add_buffers() {
  const Program& program = schedule.program;
  const Graph& graph = program.graph;
  buffers.resize(program.buffers.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Placement& place = program.placements[value];
    const bool is_joined = graph[value].as<Concat>() && !place.has_kernel;
    if (!place.buffer || !(place.has_kernel || is_joined || graph[value].role() == Role::Source))
      continue;
    const Extents& shape = sizes_[value].out;
    const int64_t element_bytes = size_of(graph[value].type.dtype);
    // Of the Concats that share a buffer, the widest is its root.
    if (is_joined && product(graph[value].type.shape) != program.buffers[*place.buffer].elements)
      continue;
    FlowBuffer& info = buffers[*place.buffer] = {value,
                                                 {shape, std::vector<bool>(shape.size())},
                                                 element_bytes,
                                                 checked_mul(element_count(shape), element_bytes)};
    if (is_joined) info.tileable.uncut[1] = true;
    Axes order = place.order;
    std::erase_if(order, [&](size_t axis) { return shape[axis] == 1; });
    if (!order.empty() && shape[order.back()] <= kLongestUncut)
      info.tileable.uncut[order.back()] = true;
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    buffers[program.buffer_of(graph.inputs[i])].input = i;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    buffers[program.buffer_of(graph.outputs[i])].outputs.push_back(i);
}

// A View that merges axes can be read through strides only while its inner axes stay uncut.
void Dataflow::keep_aliases_strided() {
  const Program& program = schedule.program;
  std::vector<std::vector<ValueId>> aliases(buffers.size());
  for (const Step& step : schedule.steps)
    for (size_t i = 0; i < step.inputs.size(); ++i)
      if (!step.inputs[i].is_weight) aliases[step.inputs[i].buffer].push_back(step.input_values[i]);
  for (BufferId id = 0; id < buffers.size(); ++id) {
    TileableShape& tileable = buffers[id].tileable;
    const ValueId root = buffers[id].root;
    const Layout layout{program.placements[root].order, {}};
    Shape extents = to_shape(tileable.shape);
    for (const size_t axis : layout.order) {
      if (tileable.uncut[axis] || buffers[id].bytes == 0) continue;
      extents[axis] = Dim::symbol(static_cast<int>(bindings.symbols.size() + axis), "extent");
      tileable.uncut[axis] =
          tileable.shape[axis] == 1 || std::ranges::any_of(aliases[id], [&](ValueId v) {
            return !locate(program, bindings, v, root, {0, layout.strides(extents)});
          });
      if (tileable.uncut[axis]) extents[axis] = tileable.shape[axis];
    }
  }
}

void Dataflow::add_producer(ValueId value, const Step* step) {
  const BufferId buffer = *schedule.program.placements[value].buffer;
  producer_of_[value] = producers.size();
  buffers[buffer].producers.push_back(producers.size());
  Producer& producer = producers.emplace_back(
      Producer{step, buffer, {sizes_[value].out, buffers[buffer].tileable.uncut}});
  if (!step || element_count(producer.tileable.shape) == 0) return;
  mark_kernel_axes(*step, schedule.program.graph, producer.tileable.uncut);
  producer.workspace_bytes = backend.workspace_bytes(*step, bindings);
  producer.cost = cost_of(*step, bindings, backend.rates());
}

std::map<ValueId, Box> Dataflow::footprints(size_t producer, const Box& window) const {
  const Step& step = *producers[producer].step;
  std::map<ValueId, Box> boxes{{step.value, window}};
  // A window cannot say that a scalar is not needed.
  for (const ValueId input : step.input_values)
    if (sizes_[input].out.empty()) boxes[input] = {};
  for (auto next = boxes.end(); next != boxes.begin();) {
    const auto& [value, box] = *--next;
    if (value != step.value && producer_of_[value]) continue;
    const Node& node = schedule.program.graph[value];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Box needed = node.op->footprint(i, box, sizes_[value]);
      if (volume(needed) > 0)
        include(boxes.try_emplace(node.inputs[i], needed).first->second, needed);
    }
  }
  boxes.erase(step.value);
  return boxes;
}

const std::vector<Read>& Dataflow::reads(size_t producer, const Box& window) {
  auto& known = known_reads_[producer];
  if (const auto found = known.find(window); found != known.end()) return found->second;
  if (known.size() == kMostKnownReads) known.clear();
  std::vector<Read> all;
  for (auto& [value, box] : footprints(producer, window))
    if (producer_of_[value]) all.push_back({*producer_of_[value], std::move(box)});
  return known[window] = std::move(all);
}

Box Dataflow::in_buffer(size_t producer, Box box) const {
  const TileableShape& tileable = buffers[producers[producer].buffer].tileable;
  if (tileable.shape != producers[producer].tileable.shape) box[1] = {0, tileable.shape[1]};
  return box;
}

Box Dataflow::in_producer(size_t producer, Box box) const {
  const Extents& shape = producers[producer].tileable.shape;
  if (shape != buffers[producers[producer].buffer].tileable.shape) box[1] = {0, shape[1]};
  return box;
}

}  // namespace keel::core::tiling
