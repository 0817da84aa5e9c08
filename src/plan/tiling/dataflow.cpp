#include "plan/tiling/dataflow.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "plan/tiling/aliases.h"
#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {
namespace {

// Kernels work along the innermost axis in vectors, so only a longer one is ever cut, and only at
// multiples of the second.
constexpr int64_t kLongestUncut = 1024;
constexpr int64_t kInnermostMultiple = 64;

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
  if (!box.empty() && shape[innermost] > kLongestUncut) {
    auto& [begin, end] = box[innermost];
    begin -= (begin < 0 ? begin + shape[innermost] : begin) % kInnermostMultiple;
    end = std::min(round_up(end, kInnermostMultiple), shape[innermost]);
  }
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (uncut[axis] ||
        static_cast<double>(box[axis].size()) >= kNearlyWhole * static_cast<double>(shape[axis]))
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
      rates(backend.rates()),
      ports(its_ports),
      footprints(schedule.program, bindings) {
  const Graph& graph = schedule.program.graph;
  add_buffers();
  keep_aliases_strided();

  producer_of_.resize(graph.nodes.size());
  for (const Port& input : graph.inputs) add_producer(input.value, nullptr);
  first_step = producers.size();
  for (const Step& step : schedule.steps) add_producer(step.value, &step);
  windows_.resize(producers.size());
  for (size_t producer = first_step; producer < producers.size(); ++producer)
    if (const Box all = whole(producers[producer].tileable.shape); volume(all) > 0)
      for (const Read& read : reads(producer, window(producer, all))) {
        producers[read.producer].readers.push_back(producer);
        producers[producer].source_bytes += producers[read.producer].bytes;
      }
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
    const Extents& shape = footprints.shape_of(value);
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
    if (order.empty()) continue;
    info.tileable.innermost = order.back();
    if (shape[order.back()] <= kLongestUncut) info.tileable.uncut[order.back()] = true;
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
  Producer& producer = producers.emplace_back(Producer{step, buffer, buffers[buffer].tileable});
  producer.tileable.shape = footprints.shape_of(value);
  producer.uncut_by_kernel.resize(producer.tileable.shape.size());
  producer.bytes =
      volume(whole(producer.tileable.shape)) * static_cast<double>(buffers[buffer].element_bytes);
  if (!step || element_count(producer.tileable.shape) == 0) return;
  mark_kernel_axes(*step, schedule.program.graph, producer.uncut_by_kernel);
  producer.sampled = footprints.sampled_by(*step);
  producer.workspace_bytes = backend.workspace_bytes(*step, bindings);
  producer.cost = cost_of(*step, bindings, rates);
}

std::map<ValueId, Box> Dataflow::written_footprints(const Producer& producer, const Box& window,
                                                    Sampling sampling) const {
  const auto of = [&](const Box& piece) {
    std::map<ValueId, Box> own = footprints.of(*producer.step, piece, sampling);
    std::erase_if(own, [&](const auto& entry) { return !producer_of_[entry.first]; });
    return own;
  };
  if (!wraps(window)) return of(window);
  std::map<ValueId, Box> all;
  for (const Box& piece : pieces_of(window, producer.tileable.shape)) {
    std::map<ValueId, Box> own = of(piece);
    all.merge(own);
    for (const auto& [value, box] : own)
      include_cyclically(all.at(value), box, footprints.shape_of(value));
  }
  return all;
}

Window* Dataflow::window(size_t producer, Box box) {
  const TileableShape& tileable = producers[producer].tileable;
  box = tileable.window_for(std::move(box));
  Fingerprint hash;
  for (const Interval& range : box) hash = hash.with(range.begin).with(range.end);
  for (auto [known, end] = windows_[producer].equal_range(hash.low); known != end; ++known)
    if (known->second.box == box) return &known->second;
  const double share = tileable.share_of(box);
  return &windows_[producer].emplace(hash.low, Window{std::move(box), share})->second;
}

Window* Dataflow::hull(size_t producer, Window* a, Window* b) {
  const auto holds = [](const Interval& outer, const Interval& inner) {
    return outer.begin <= inner.begin && inner.end <= outer.end;
  };
  if (a == b || std::ranges::equal(a->box, b->box, holds)) return a;
  if (std::ranges::equal(b->box, a->box, holds)) return b;
  Box both = a->box;
  include_cyclically(both, b->box, producers[producer].tileable.shape);
  return window(producer, std::move(both));
}

Window* Dataflow::computed(size_t producer, Window* needed) {
  if (needed->computed) return needed->computed;
  const Producer& own = producers[producer];
  Box box = needed->box;
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (own.uncut_by_kernel[axis]) box[axis] = {0, own.tileable.shape[axis]};
  return needed->computed = box == needed->box ? needed : window(producer, std::move(box));
}

const std::vector<Read>& Dataflow::reads(size_t producer, Window* window) {
  if (window->reads) return *window->reads;
  const Producer& reader = producers[producer];
  std::map<ValueId, Box> nearby;
  if (!reader.sampled.empty()) nearby = written_footprints(reader, window->box, Sampling::Nearby);
  std::vector<Read> all;
  for (auto& [value, box] : written_footprints(reader, window->box, Sampling::Anywhere)) {
    const size_t source = *producer_of_[value];
    const bool is_sampled = std::ranges::count(reader.sampled, value) > 0;
    all.push_back({source, this->window(source, std::move(box)), is_sampled});
    if (is_sampled && nearby.contains(value))
      all.back().nearby = this->window(source, nearby.at(value));
  }
  return window->reads.emplace(std::move(all));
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
