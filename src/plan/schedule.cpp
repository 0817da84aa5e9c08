#include "plan/schedule.h"

#include <algorithm>
#include <map>

#include "base/checked.h"
#include "base/limits.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/count.h"
#include "graph/primitives/source.h"
#include "plan/backend.h"
#include "plan/used_symbols.h"

namespace keel::core {
namespace {

template <typename T>
bool add_new(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) != items.end()) return false;
  items.push_back(item);
  return true;
}

// Finds the values that a step loads, and the nodes that are computed on the way from them.
void trace(Step& step, const Program& program) {
  const Graph& graph = program.graph;
  std::vector<ValueId> inside{step.value};
  for (size_t next = 0; next < inside.size(); ++next)
    for (const ValueId input : graph[inside[next]].inputs) {
      const bool loaded = program.placements[input].buffer || graph[input].as<Constant>();
      add_new(loaded ? step.input_values : inside, input);
    }
  if (inside.size() == 1) step.input_values = step.node->inputs;
  std::ranges::sort(inside);
  for (const ValueId value : inside)
    for (const OriginPtr& origin : graph[value].origins) add_new(step.origins, origin);
}

Layout layout_of_constant(const Step& step, size_t which, const Program& program,
                          const Target& target) {
  const ValueId value = step.input_values[which];
  const TensorType& type = program.graph[value].type;
  if (!target.optimises() || !step.node->stands_alone())
    return {program.placements[value].order, {}};
  if (which == 1 && step.node->role() == Role::Matrix && !step.node->as<Attention>())
    return target.weight_layout(*step.node, type);
  return plain_layout(*step.node, type.rank());
}

void connect_to_counts(Step& step, const CountTable& table) {
  step.counts = &table;
  for (const int id : symbols_used_by(step))
    if (table.held().contains(id)) step.count_symbols.push_back(id);
  // A Count runs even after an earlier one has failed, so that it can set its own status to -1.
  if (step.node->as<Count>()) return;
  for (const CountTable::Record& record : table.records())
    if (record.value < step.value && (step.status_entry || !record.requirements.pending().empty()))
      step.status_entry = record.status;
}

}  // namespace

Tensor Weight::packed() const {
  const Tensor result(source.dtype(), {bytes / size_of(source.dtype())});
  pack(result.data());
  return result;
}

void Weight::pack(std::byte* memory) const {
  TensorView to{memory, source.dtype(), source.shape(), whole(source.shape()),
                *fixed(layout.strides(to_shape(source.shape())))};
  if (!layout.panels) return copy_window(source.view(), to);
  const auto [axis, width] = *layout.panels;
  const int64_t panel_bytes = std::exchange(to.strides[axis], 1) * size_of(source.dtype());
  for (int64_t first = 0; first < source.shape()[axis]; first += width) {
    to.data = memory + first / width * panel_bytes;
    to.window[axis] = Interval{first, first + width}.clip(source.shape()[axis]);
    copy_window(source.view(), to);
  }
}

Schedule::Schedule(Program optimised, const Target& target) : program(std::move(optimised)) {
  const Graph& graph = program.graph;
  std::map<ValueId, std::vector<size_t>> forms;
  const auto weight_access = [&](ValueId value, const Layout& layout) {
    const TensorType& type = graph[value].type;
    std::vector<size_t>& known = forms[value];
    auto form = std::ranges::find(known, layout, [&](size_t i) { return weights[i].layout; });
    if (form == known.end()) {
      form = known.insert(form, weights.size());
      const int64_t bytes = *(layout.elements(type.shape) * size_of(type.dtype)).value();
      weights.push_back({graph[value].as<Constant>()->tensor, layout, bytes});
      weight_bytes += round_up(bytes, kAlignment);
    }
    return Access{
        true, *form,        type, Index(type.rank()), type.shape, layout.strides(type.shape),
        0,    layout.panels};
  };

  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (!program.placements[value].has_kernel) continue;
    check_cancelled();
    if (std::ssize(steps) == limits::kKernels)
      fail(Code::Unsupported, "the model needs more than {} kernels", limits::kKernels);
    Step step{.value = value, .node = &graph[value], .output = access(value)};
    try {
      trace(step, program);
      for (const ValueId input : step.input_values)
        step.inputs.push_back(
            graph[input].as<Constant>()
                ? weight_access(input,
                                layout_of_constant(step, step.inputs.size(), program, target))
                : access(input));
    } catch (const Error& error) {
      throw error.at(step.node->blame());
    }
    add_nest(step, program, target);
    if (program.counts) connect_to_counts(step, *program.counts);
    steps.push_back(std::move(step));
  }

  const auto emptied = std::make_shared<Constant>(Tensor());
  for (Node& node : program.graph.nodes)
    if (node.as<Constant>()) node.op = emptied;
}

Access Schedule::access(ValueId value) const {
  const TensorType& type = program.graph[value].type;
  const Placement& place = program.placements[value];
  return {false, *place.buffer, type, Index(type.rank()), type.shape, place.strides, place.offset};
}

}  // namespace keel::core
