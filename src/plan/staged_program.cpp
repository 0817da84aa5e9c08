#include "plan/staged_program.h"

#include <algorithm>
#include <set>

#include "graph/primitives/conv.h"
#include "graph/primitives/count.h"
#include "graph/primitives/map.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "plan/used_symbols.h"

namespace keel::core {
namespace {

// Whether each value is a convolution's image, or is made from one without moving its axes.
std::vector<bool> find_feature_maps(const Graph& graph) {
  std::vector<bool> found;
  for (const Node& node : graph.nodes) {
    const bool keeps_axes =
        node.as<Map>() || node.as<Concat>() || node.as<Pool>() || node.as<Resize>();
    const auto is_found = [&](ValueId input) { return found[input]; };
    found.push_back(
        node.type.rank() == 4 &&
        (node.as<Conv>() || (keeps_axes && std::ranges::any_of(node.inputs, is_found))));
  }
  return found;
}

// Axis i of the result is axis `order[i]` of `value`.
ValueId add_transpose(Graph& graph, ValueId value, const Axes& order) {
  const Node& source = graph[value];
  Shape shape;
  for (const size_t axis : order) shape.push_back(source.type.shape[axis]);
  const Index at = axis_variables(shape);
  Index from(at.size());
  for (size_t i = 0; i < at.size(); ++i) from[order[i]] = at[i];
  graph.nodes.push_back(
      {std::make_shared<View>(shape, from), {value}, {source.type.dtype, shape}, source.origins});
  return graph.nodes.size() - 1;
}

class StageSplitter {
 public:
  StageSplitter(const Graph& graph, const Target& target)
      : graph_(graph),
        exports_(graph.pauses.size() + 1),
        is_channels_last_(target.holds_channels_last() ? find_feature_maps(graph)
                                                       : std::vector<bool>(graph.nodes.size())) {
    for (size_t stage = 0; stage < exports_.size(); ++stage) stage_of_.resize(end_of(stage), stage);
    for (ValueId value = 0; value < graph.nodes.size(); ++value)
      for (const ValueId input : graph[value].inputs)
        if (!graph[input].as<Constant>() && !is_computed_in(input, stage_of_[value]))
          pass_in_register(input, stage_of_[value]);
    for (size_t stage = 0; stage < graph.pauses.size(); ++stage) {
      const Pause& pause = graph.pauses[stage];
      if (pause.measures) pass_row_major(pause.measures->value, stage);
      for (const auto& [variable, value] : pause.changes()) {
        pass_row_major(value, stage);
        first_write_.try_emplace(variable, stage);
        last_use[variable] = std::max(last_use[variable], stage);
      }
    }
    for (const auto* ports : {&graph.inputs, &graph.outputs})
      for (const Port& port : *ports) pass_row_major(port.value, graph.pauses.size());

    // What a loop reads from before it must last for all its iterations.
    for (size_t stage = 0; stage < graph.pauses.size(); ++stage) {
      const Pause& pause = graph.pauses[stage];
      if (!pause.jumps_if || pause.target >= stage) continue;
      for (auto& [value, last] : last_use)
        if (first_write_[value] <= pause.target && last > pause.target)
          last = std::max(last, stage);
    }
  }

  Graph cut(size_t index, Stage& stage) const {
    const bool is_last = index == graph_.pauses.size();
    if (!is_last) stage.pause = graph_.pauses[index];
    Graph part{.symbols = graph_.symbols,
               .requirements = is_last ? graph_.requirements : stage.pause.requirements};
    std::map<ValueId, ValueId> local;
    const auto add = [&](ValueId value, Node node) {
      part.nodes.push_back(std::move(node));
      return local[value] = part.nodes.size() - 1;
    };
    const auto find = [&](ValueId value) {
      if (local.contains(value)) return local.at(value);
      const Node& node = graph_[value];
      if (node.as<Constant>()) return add(value, node);
      stage.reads.push_back(value);
      part.inputs.push_back({"", part.nodes.size()});
      const ValueId input = add(value, {std::make_shared<Input>(), {}, node.type, node.origins});
      if (!is_channels_last_[value]) return input;
      Shape& shape = part.nodes[input].type.shape;
      std::ranges::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
      return local[value] = add_transpose(part, input, {0, 3, 1, 2});
    };
    for (ValueId value = index == 0 ? 0 : end_of(index - 1); value < end_of(index); ++value) {
      if (!is_computed_in(value, index)) continue;
      Node node = graph_[value];
      for (ValueId& input : node.inputs) input = find(input);
      add(value, std::move(node));
    }
    for (SymbolSource& source : part.symbols) source.is_held = false;
    for (const Node& node : part.nodes)
      if (const auto* count = node.as<Count>()) part.symbols[count->symbol].is_held = true;
    for (const ValueId value : exports_[index]) {
      stage.writes.push_back(value);
      const ValueId result = find(value);
      part.outputs.push_back(
          {"", is_channels_last_[value] ? add_transpose(part, result, {0, 2, 3, 1}) : result});
    }
    return part;
  }

  std::map<ValueId, size_t> last_use;

 private:
  size_t end_of(size_t stage) const {
    return stage < graph_.pauses.size() ? graph_.pauses[stage].position : graph_.nodes.size();
  }

  bool is_computed_in(ValueId value, size_t stage) const {
    return graph_[value].role() != Role::Source && stage_of_[value] == stage;
  }

  // Sees to it that the value is in its register for this stage.
  void pass_in_register(ValueId value, size_t stage) {
    last_use[value] = std::max(last_use[value], stage);
    const bool is_constant = graph_[value].as<Constant>() != nullptr;
    if (graph_[value].role() == Role::Source && !is_constant) return;
    const size_t writer = is_constant ? stage : stage_of_[value];
    exports_[writer].insert(value);
    first_write_[value] = writer;
  }

  // The same, but row-major, as the host or another register takes its bytes unchanged.
  void pass_row_major(ValueId value, size_t stage) {
    pass_in_register(value, stage);
    is_channels_last_[value] = false;
  }

  const Graph& graph_;
  std::vector<size_t> stage_of_;
  std::vector<std::set<ValueId>> exports_;
  std::vector<bool> is_channels_last_;  // In its register, so that neither side has to reorder it.
  std::map<ValueId, size_t> first_write_;
};

}  // namespace

StagedProgram::StagedProgram(const Graph& graph, const Target& target,
                             const Calibration* calibration)
    : stages(graph.pauses.size() + 1) {
  const std::vector<Exactness> needed =
      is_staged() ? find_exactness(graph) : std::vector<Exactness>();
  const auto schedule = [&](Stage& stage, const Graph& part) {
    std::vector<Exactness> outputs;
    outputs.reserve(stage.writes.size());
    for (const ValueId value : stage.writes) outputs.push_back(needed[value]);
    stage.schedule = std::make_unique<Schedule>(
        optimise(part, target, std::exchange(calibration, nullptr), outputs), target);
    weight_bytes += stage.schedule->weight_bytes;
    if (is_staged()) stage.symbols = symbols_used_by(*stage.schedule, target);
  };
  if (!is_staged()) {
    schedule(stages.front(), graph);
    stages.front().schedule->program.graph.output_ranks = graph.output_ranks;
    return;
  }
  const StageSplitter splitter(graph, target);
  for (size_t i = 0; i < stages.size(); ++i) schedule(stages[i], splitter.cut(i, stages[i]));
  last_use = splitter.last_use;
  outline = {.inputs = graph.inputs,
             .outputs = graph.outputs,
             .symbols = graph.symbols,
             .output_ranks = graph.output_ranks};
  for (SymbolSource& source : outline.symbols) source.is_held = false;
  for (const Node& node : graph.nodes)
    outline.nodes.push_back({nullptr, {}, node.type, node.origins});
}

bool StagedProgram::holds_counts() const {
  return std::ranges::any_of(
      stages, [](const Stage& stage) { return stage.schedule->program.counts.has_value(); });
}

}  // namespace keel::core
