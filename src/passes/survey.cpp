#include "passes/survey.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/elementwise.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

using Verdict = CalibratedLayer::Verdict;

// Its outputs are all that is needed afterwards.
Graph before_first_pause(Graph graph) {
  if (graph.pauses.empty()) return graph;
  std::set<ValueId> needed;
  const size_t end = graph.pauses.front().position;
  for (ValueId value = end; value < graph.nodes.size(); ++value)
    needed.insert(graph[value].inputs.begin(), graph[value].inputs.end());
  for (const Port& output : graph.outputs) needed.insert(output.value);
  for (const Pause& pause : graph.pauses) {
    if (pause.measures) needed.insert(pause.measures->value);
    for (const auto& [variable, value] : pause.changes()) needed.insert(value);
  }
  graph.outputs.clear();
  for (const ValueId value : needed)
    if (value < end && graph[value].role() != Role::Source) graph.outputs.push_back({"", value});
  graph.requirements = graph.pauses.front().requirements;
  graph.pauses.clear();
  graph.prune();
  return graph;
}

ValueId before_views(const Graph& graph, ValueId value) {
  while (graph[value].as<View>()) value = graph[value].inputs[0];
  return value;
}

// A softmax that is sure of the samples would hide what a doubtful input loses.
bool is_softmax(const Graph& graph, ValueId value) {
  return graph[before_views(graph, value)].as<Softmax>() != nullptr;
}

// The last floats that move in proportion to a small error in a layer.
std::vector<Port> find_smooth_results(const Graph& graph) {
  std::vector<bool> follows_layer;
  std::vector<bool> jumps;
  for (const Node& node : graph.nodes) {
    const auto any_input = [&](const std::vector<bool>& has) {
      return std::ranges::any_of(node.inputs, [&](ValueId input) { return has[input]; });
    };
    const DType dtype = node.type.dtype;
    const bool is_discrete =
        node.role() == Role::Opaque || (!is_float(dtype) && dtype != DType::Bool);
    jumps.push_back(any_input(jumps) || (is_discrete && any_input(follows_layer)));
    follows_layer.push_back(node.role() == Role::Matrix || any_input(follows_layer));
  }
  std::vector<bool> wanted(graph.nodes.size());
  for (const Port& output : graph.outputs) wanted[output.value] = true;
  std::vector<Port> results;
  for (ValueId value = wanted.size(); value-- > 0;) {
    if (!wanted[value] || !follows_layer[value]) continue;
    if (!jumps[value] && is_float(graph[value].type.dtype) && !is_softmax(graph, value))
      results.push_back({"", value});
    else
      for (const ValueId input : graph[value].inputs) wanted[input] = true;
  }
  return results;
}

std::vector<bool> find_ancestors(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<bool> found(graph.nodes.size());
  for (const Port& port : ports) found[port.value] = true;
  for (ValueId value = found.size(); value-- > 0;)
    for (const ValueId input : graph[value].inputs) found[input] = found[input] || found[value];
  return found;
}

// Attention stores halves, and a kernel to narrow them would cost what the layer gains.
bool follows_attention(const Graph& graph, const Node& layer) {
  return graph[before_views(graph, layer.inputs[0])].as<Attention>() != nullptr;
}

// Over all axes but that of the channels.
Value combined(Value x, size_t channel_axis, Op combine) {
  Axes axes = Layout::row_major(x.rank()).order;
  std::erase(axes, channel_axis);
  return x.builder().add(Reduce(combine, axes, combine == Op::Add), {cast(x, DType::F32)});
}

void widen(Spread& spread, const Tensor& lows, const Tensor& highs) {
  for (int64_t i = 0; i < lows.count(); ++i) {
    spread.low = std::min(spread.low, static_cast<float>(lows.real(i)));
    spread.high = std::max(spread.high, static_cast<float>(highs.real(i)));
  }
}

}  // namespace

Survey::Survey(const Graph& model, const Target& target, Precision precision)
    : target_(target),
      graph_(form_layers(before_first_pause(model), target)),
      layers_(find_float_layers(graph_)),
      calibration_{precision} {
  const std::vector<bool> is_measured = find_ancestors(graph_, find_smooth_results(graph_));
  for (const ValueId value : layers_) {
    const Node& node = graph_[value];
    const auto* conv = node.as<Conv>();
    const Verdict verdict = conv && conv->groups != 1         ? Verdict::Grouped
                            : follows_attention(graph_, node) ? Verdict::FollowsAttention
                            : !is_measured[value]             ? Verdict::Unmeasured
                                                              : Verdict::Quantised;
    calibration_.layers.push_back({node.origins.front()->name, verdict});
  }
}

Graph Survey::observing() const {
  Graph graph = graph_;
  graph.outputs.clear();
  std::map<std::tuple<ValueId, size_t, Op>, Value> known;
  size_t next = 0;
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) {
    if (next == layers_.size() || layers_[next] != rewrite.current()) return Value();
    if (calibration_.layers[next++].verdict != Verdict::Quantised) return Value();
    const MatrixNode layer = *MatrixNode::of(node, inputs);
    const auto observe = [&](Value x, Op combine) {
      Value& result = known[{x.id(), layer.channel_axis(), combine}];
      if (!result) result = combined(x, layer.channel_axis(), combine);
      rewrite.builder().add_output("", result);
    };
    for (const Op combine : {Op::Add, Op::Min, Op::Max}) observe(layer.x, combine);
    if (layer.residual)
      for (const Op combine : {Op::Min, Op::Max}) observe(layer.residual, combine);
    return Value();
  });
}

void Survey::record(std::span<const Tensor> outputs) {
  const auto count = static_cast<double>(++calibration_.samples);
  for (size_t i = 0; i < layers_.size(); ++i) {
    CalibratedLayer& layer = calibration_.layers[i];
    if (layer.verdict != Verdict::Quantised) continue;
    const Node& node = graph_[layers_[i]];
    const std::span own = outputs.first(epilogue_of(node).residual ? 5 : 3);
    outputs = outputs.subspan(own.size());
    if (!std::isfinite(largest_magnitude(own[0])))
      fail(Code::InvalidInput, "what {} reads is empty or not finite", node.blame());
    layer.means.resize(own[0].count());
    for (int64_t channel = 0; channel < own[0].count(); ++channel)
      layer.means[channel] +=
          static_cast<float>((own[0].real(channel) - layer.means[channel]) / count);
    widen(layer.input, own[1], own[2]);
    if (epilogue_of(node).residual) widen(layer.residual, own[3], own[4]);
  }
}

Graph Survey::likeness_of_trial() const {
  Survey guess = *this;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Node& node = graph_[layers_[i]];
    CalibratedLayer& layer = guess.calibration_.layers[i];
    layer.input = layer.residual = {-1, 1};
    layer.means.resize(graph_[node.inputs[1]].type.shape[node.as<Conv>() ? 1 : 0].constant());
  }
  return guess.trial();
}

Graph Survey::trial() {
  for (CalibratedLayer& layer : calibration_.layers)
    if (layer.verdict == Verdict::Quantised && !std::isnormal(layer.input.high - layer.input.low))
      layer.verdict = Verdict::Unmeasured;
  Graph graph = graph_;
  graph.outputs = find_smooth_results(graph);
  return quantise_switchably(graph, calibration_, target_);
}

}  // namespace keel::core
