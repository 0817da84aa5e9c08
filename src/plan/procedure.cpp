#include "plan/procedure.h"

#include <set>

#include "graph/primitives/source.h"

namespace keel::core {
namespace {

class Cutter {
 public:
  explicit Cutter(const Graph& graph) : graph_(graph), exports_(graph.pauses.size() + 1) {
    for (size_t stage = 0; stage < exports_.size(); ++stage) stage_of_.resize(end_of(stage), stage);
    for (ValueId value = 0; value < graph.nodes.size(); ++value)
      for (const ValueId input : graph[value].inputs)
        if (!graph[input].as<Constant>() && !is_computed_in(input, stage_of_[value]))
          hold(input, stage_of_[value]);
    for (size_t stage = 0; stage < graph.pauses.size(); ++stage) {
      const Pause& pause = graph.pauses[stage];
      if (pause.measures) hold(pause.measures->value, stage);
      for (const auto& [variable, value] : pause.variables) {
        hold(value, stage);
        first_write_.try_emplace(variable, stage);
        last_use[variable] = std::max(last_use[variable], stage);
      }
    }
    for (const auto* ports : {&graph.inputs, &graph.outputs})
      for (const Port& port : *ports) hold(port.value, graph.pauses.size());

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
      return add(value, {std::make_shared<Input>(), {}, node.type, node.origins});
    };
    for (ValueId value = index == 0 ? 0 : end_of(index - 1); value < end_of(index); ++value) {
      if (!is_computed_in(value, index)) continue;
      Node node = graph_[value];
      for (ValueId& input : node.inputs) input = find(input);
      add(value, std::move(node));
    }
    for (const ValueId value : exports_[index]) {
      stage.writes.push_back(value);
      part.outputs.push_back({"", find(value)});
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
  void hold(ValueId value, size_t stage) {
    last_use[value] = std::max(last_use[value], stage);
    const bool is_constant = graph_[value].as<Constant>() != nullptr;
    if (graph_[value].role() == Role::Source && !is_constant) return;
    const size_t writer = is_constant ? stage : stage_of_[value];
    exports_[writer].insert(value);
    first_write_[value] = writer;
  }

  const Graph& graph_;
  std::vector<size_t> stage_of_;
  std::vector<std::set<ValueId>> exports_;
  std::map<ValueId, size_t> first_write_;
};

}  // namespace

Procedure::Procedure(const Graph& graph, const Target& target, const Calibration* calibration)
    : stages(graph.pauses.size() + 1) {
  const auto schedule = [&](Stage& stage, const Graph& part) {
    stage.schedule = std::make_unique<Schedule>(
        optimise(part, target, std::exchange(calibration, nullptr)), target);
    stage.weights_offset = std::exchange(weight_bytes, weight_bytes + stage.schedule->weight_bytes);
  };
  if (!is_staged()) {
    schedule(stages.front(), graph);
    return;
  }
  const Cutter cutter(graph);
  for (size_t i = 0; i < stages.size(); ++i) schedule(stages[i], cutter.cut(i, stages[i]));
  last_use = cutter.last_use;
  outline = {.inputs = graph.inputs, .outputs = graph.outputs, .symbols = graph.symbols};
  for (const Node& node : graph.nodes)
    outline.nodes.push_back({nullptr, {}, node.type, node.origins});
}

}  // namespace keel::core
