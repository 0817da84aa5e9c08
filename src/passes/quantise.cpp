#include "passes/quantise.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/quantisation.h"
#include "passes/eight_bit_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

// A float's precision does not depend on its size, so room for what no sample reached is free.
constexpr double kFloatHeadroom = 2;

// How a tensor is stored. Zero is always a step, so padding is exact.
struct Grid {
  DType dtype = DType::I8;
  double step = 1;

  Grid(const Spread& spread, Precision precision) {
    dtype = precision == Precision::Fp8 ? DType::F8 : spread.low < 0 ? DType::I8 : DType::U8;
    const double room = dtype == DType::F8 ? kFloatHeadroom : 1;
    step = room * std::max(-spread.low, spread.high) / largest_of(dtype);
  }
  bool is_usable() const { return std::isnormal(static_cast<float>(step)); }
  auto operator<=>(const Grid&) const = default;
};

int64_t input_channels(const Graph& graph, const Node& layer) {
  return graph[layer.inputs[1]].type.shape[layer.as<Conv>() ? 1 : 0].constant();
}

// For each layer that is to be quantised, its position in the calibration.
std::map<ValueId, size_t> match(const Graph& graph, const Calibration& calibration) {
  std::map<std::string, std::deque<size_t>> named;
  for (size_t i = 0; i < calibration.layers.size(); ++i)
    named[calibration.layers[i].node].push_back(i);
  std::map<ValueId, size_t> found;
  for (const ValueId value : find_float_layers(graph)) {
    const Node& node = graph[value];
    std::deque<size_t>& left = named[node.origins.front()->name];
    if (left.empty()) continue;
    const CalibratedLayer& layer = calibration.layers[left.front()];
    const auto* conv = node.as<Conv>();
    if (layer.verdict == CalibratedLayer::Verdict::Quantised && (!conv || conv->groups == 1) &&
        std::ssize(layer.means) == input_channels(graph, node))
      found[value] = left.front();
    left.pop_front();
  }
  return found;
}

// Whether anything but a quantised layer reads each value.
std::vector<bool> find_floats(const Graph& graph, const std::map<ValueId, size_t>& layers) {
  std::vector<bool> found(graph.nodes.size());
  for (const Port& port : graph.outputs) found[port.value] = true;
  for (ValueId value = 0; value < found.size(); ++value)
    for (const ValueId input : graph[value].inputs)
      if (!layers.contains(value)) found[input] = true;
  return found;
}

class Quantiser {
 public:
  Quantiser(const Graph& graph, const Calibration& calibration, bool is_switchable)
      : calibration_(calibration),
        layers_(match(graph, calibration)),
        is_read_as_float_(find_floats(graph, layers_)),
        is_switchable_(is_switchable) {}

  Value operator()(Rewrite& rewrite, const Node& node, const Values& inputs) {
    const auto found = layers_.find(rewrite.current());
    if (found == layers_.end()) return {};
    const Value narrow = layer(node, inputs, calibration_.layers[found->second]);
    if (!is_switchable_) return narrow;
    Builder& builder = rewrite.builder();
    if (!switches_)
      switches_ = builder.add_input("", {DType::Bool, {std::ssize(calibration_.layers)}});
    return where(pick(switches_, 0, static_cast<int64_t>(found->second)), narrow,
                 builder.add(node.op, inputs));
  }

 private:
  Value layer(const Node& node, const Values& inputs, const CalibratedLayer& measured) {
    MatrixNode matrix = *MatrixNode::of(node, inputs);
    const Grid grid(measured.input, calibration_.precision);
    std::vector<double> drift = response_to(matrix, measured.means);
    matrix.x = stored(matrix.x, grid);
    EightBitWeights::nearest(matrix, weight_type(calibration_.precision))
        .install(matrix, grid.step);
    // The bias makes up for what rounding the weights does to the mean result.
    const std::vector<double> rounded = response_to(matrix, measured.means);
    for (size_t i = 0; i < drift.size(); ++i) drift[i] -= rounded[i] / grid.step;
    add_to_bias(matrix, drift);

    // F8 is too coarse for a sum that runs through many layers.
    const Grid added(measured.residual, calibration_.precision);
    if (matrix.residual && !is_read_as_float_[node.inputs.back()] && added.dtype != DType::F8 &&
        added.is_usable()) {
      matrix.residual = stored(matrix.residual, added);
      matrix.residual_formula = cast(operand(0, added.dtype), DType::F32) * added.step;
    }
    return matrix.build();
  }

  Value stored(Value x, const Grid& grid) {
    Value& known = stored_[{x.id(), grid}];
    if (known) return known;
    // It will be fused into the kernel that makes `x`.
    Builder& builder = x.builder();
    const std::vector<OriginPtr> reader = builder.origins();
    builder.set_origins(x.node().origins);
    known = map_all(
        {x},
        [&](std::span<const Expr> in) { return quantised(in[0] * (1 / grid.step), grid.dtype); },
        grid.dtype);
    builder.set_origins(reader);
    return known;
  }

  const Calibration& calibration_;
  std::map<ValueId, size_t> layers_;
  std::vector<bool> is_read_as_float_;
  bool is_switchable_;
  Value switches_;
  std::map<std::pair<ValueId, Grid>, Value> stored_;
};

Graph finished(const Graph& graph, const Target& target) {
  return widen_operands(narrow_early(simplify(graph), target), target);
}

}  // namespace

std::vector<ValueId> find_float_layers(const Graph& graph) {
  std::vector<ValueId> found;
  for (ValueId value = 0; value < graph.nodes.size(); ++value)
    if (has_fixed_weights(graph, graph[value])) found.push_back(value);
  return found;
}

Graph quantise(const Graph& graph, const Calibration& calibration, const Target& target) {
  return finished(Rewrite::run(graph, Quantiser(graph, calibration, false)), target);
}

Graph quantise_switchably(const Graph& graph, const Calibration& calibration,
                          const Target& target) {
  return finished(Rewrite::run(graph, Quantiser(graph, calibration, true)), target);
}

}  // namespace keel::core
