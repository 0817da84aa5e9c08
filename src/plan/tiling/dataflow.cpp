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

Box Grain::window_for(Box box) const {
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (uncut[axis] || box[axis].size() >= shape[axis] - shape[axis] / 8)
      box[axis] = {0, shape[axis]};
  return box;
}

double Grain::share_of(const Box& box) const {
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
  add_stores();
  keep_aliases_strided();

  part_of_.resize(graph.nodes.size());
  for (const Port& input : graph.inputs) add_part(input.value, nullptr);
  first_step = parts.size();
  for (const Step& step : schedule.steps) add_part(step.value, &step);
  known_reads_.resize(parts.size());
  for (size_t part = first_step; part < parts.size(); ++part)
    if (const Box all = whole(parts[part].grain.shape); volume(all) > 0)
      for (const Read& read : reads(part, all)) parts[read.part].readers.push_back(part);
}

void Dataflow::add_stores() {
  const Program& program = schedule.program;
  const Graph& graph = program.graph;
  stores.resize(program.buffers.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Placement& place = program.placements[value];
    const bool is_joined = graph[value].as<Concat>() && !place.has_kernel;
    if (!place.buffer || !(place.has_kernel || is_joined || graph[value].role() == Role::Source))
      continue;
    const Extents& shape = sizes_[value].out;
    const int64_t element_bytes = size_of(graph[value].type.dtype);
    Store& store = stores[*place.buffer] = {value,
                                            {shape, std::vector<bool>(shape.size())},
                                            element_bytes,
                                            checked_mul(element_count(shape), element_bytes)};
    if (is_joined) store.grain.uncut[1] = true;
    Axes order = place.order;
    std::erase_if(order, [&](size_t axis) { return shape[axis] == 1; });
    if (!order.empty() && shape[order.back()] <= kLongestUncut)
      store.grain.uncut[order.back()] = true;
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    stores[program.buffer_of(graph.inputs[i])].input = i;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    stores[program.buffer_of(graph.outputs[i])].outputs.push_back(i);
}

// A View that joins axes is only a matter of strides while the inner ones are whole.
void Dataflow::keep_aliases_strided() {
  const Program& program = schedule.program;
  std::vector<std::vector<ValueId>> aliases(stores.size());
  for (const Step& step : schedule.steps)
    for (size_t i = 0; i < step.inputs.size(); ++i)
      if (!step.inputs[i].is_weight) aliases[step.inputs[i].buffer].push_back(step.input_values[i]);
  for (BufferId id = 0; id < stores.size(); ++id) {
    Grain& grain = stores[id].grain;
    const ValueId root = stores[id].root;
    const Layout layout{program.placements[root].order, {}};
    Shape extents = to_shape(grain.shape);
    for (const size_t axis : layout.order) {
      if (grain.uncut[axis] || stores[id].bytes == 0) continue;
      extents[axis] = Dim::symbol(static_cast<int>(bindings.symbols.size() + axis), "extent");
      grain.uncut[axis] =
          grain.shape[axis] == 1 || std::ranges::any_of(aliases[id], [&](ValueId v) {
            return !locate(program, bindings, v, root, {0, layout.strides(extents)});
          });
      if (grain.uncut[axis]) extents[axis] = grain.shape[axis];
    }
  }
}

void Dataflow::add_part(ValueId value, const Step* step) {
  const BufferId buffer = *schedule.program.placements[value].buffer;
  part_of_[value] = parts.size();
  stores[buffer].parts.push_back(parts.size());
  Part& part =
      parts.emplace_back(Part{step, buffer, {sizes_[value].out, stores[buffer].grain.uncut}});
  if (!step || element_count(part.grain.shape) == 0) return;
  mark_kernel_axes(*step, schedule.program.graph, part.grain.uncut);
  part.workspace_bytes = backend.workspace_bytes(*step, bindings);
  part.effort = effort_of(*step, bindings, backend.pace());
}

std::map<ValueId, Box> Dataflow::footprints(size_t part, const Box& window) const {
  const Step& step = *parts[part].step;
  std::map<ValueId, Box> boxes{{step.value, window}};
  // A window cannot say that a scalar is not needed.
  for (const ValueId input : step.input_values)
    if (sizes_[input].out.empty()) boxes[input] = {};
  for (auto next = boxes.end(); next != boxes.begin();) {
    const auto& [value, box] = *--next;
    if (value != step.value && part_of_[value]) continue;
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

const std::vector<Read>& Dataflow::reads(size_t part, const Box& window) {
  auto& known = known_reads_[part];
  if (const auto found = known.find(window); found != known.end()) return found->second;
  if (known.size() == kMostKnownReads) known.clear();
  std::vector<Read> all;
  for (auto& [value, box] : footprints(part, window))
    if (part_of_[value]) all.push_back({*part_of_[value], std::move(box)});
  return known[window] = std::move(all);
}

Box Dataflow::in_store(size_t part, Box box) const {
  const Grain& grain = stores[parts[part].buffer].grain;
  if (grain.shape != parts[part].grain.shape) box[1] = {0, grain.shape[1]};
  return box;
}

Box Dataflow::in_part(size_t part, Box box) const {
  const Extents& shape = parts[part].grain.shape;
  if (shape != stores[parts[part].buffer].grain.shape) box[1] = {0, shape[1]};
  return box;
}

}  // namespace keel::core::tiling
