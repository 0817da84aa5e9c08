#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "graph/elementwise.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/matrix_node.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/rounding.h"

namespace keel::core {
namespace {

constexpr double kLargestHalf = 65504;

// A mask of -1e9 must stay finite, or a row that is all masked has no softmax.
Value saturated(Value mask) {
  return map(
      [](const Expr& x) {
        return select(x < std::numeric_limits<float>::lowest(), x, maximum(x, -kLargestHalf / 2));
      },
      mask);
}

// Magnitudes are ordered as their bits are, with NaN above infinity.
float largest_single(const std::byte* singles, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits = 0;
    std::memcpy(&bits, singles + i * sizeof bits, sizeof bits);
    largest = std::max(largest, bits & 0x7fffffff);
  }
  return std::bit_cast<float>(std::min(largest, std::bit_cast<int32_t>(INFINITY)));
}

bool fits(Value operand, DType dtype) {
  return dtype != DType::F16 || !operand.constant() ||
         largest_magnitude(*operand.constant()) <= kLargestHalf;
}

// Tensor cores cut off what TF32 cannot hold, which would shrink every weight alike. A filter's
// errors are made to cancel. So are those of a narrow pointwise layer, whose channels may be the
// taps of a network's first filter.
Value rounded(const Node& node, Value weights, DType dtype) {
  const Tensor& exact = *weights.constant();
  const Extents& shape = exact.shape();
  constexpr int64_t kNarrow = 64;
  int64_t taps = node.as<Conv>() ? element_count({shape.begin() + 2, shape.end()}) : 1;
  if (node.as<Conv>() && taps == 1 && shape[1] <= kNarrow) taps = std::max<int64_t>(shape[1], 1);
  if (taps == 1 && dtype == DType::F16) return weights;
  return weights.builder().add_constant(rounded_for_tensor_cores(exact, dtype, taps));
}

// Rounding the result of the layer that makes a flow would move samples by a share of a pixel.
std::vector<bool> find_flows(const Graph& graph) {
  std::vector<bool> is_flow(graph.nodes.size());
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.as<GridSample>()) is_flow[node.inputs[1]] = true;
    if (is_flow[value] && is_float(node.type.dtype) && !node.stands_alone())
      for (const ValueId input : node.inputs) is_flow[input] = true;
    // A layer that was split has some of its sums in its residual.
    if (is_flow[value] && node.as<Conv>() && node.as<Conv>()->epilogue.residual)
      is_flow[node.inputs.back()] = true;
  }
  return is_flow;
}

// Positions that are sampled at, plus a step. Even if nothing samples at the sum, rounding it would
// lose much of the step.
std::vector<bool> find_moved_positions(const Graph& graph) {
  std::vector<bool> is_position = find_flows(graph);
  std::vector<bool> is_moved(graph.nodes.size());
  const Expr sum = operand(0, DType::F32) + operand(1, DType::F32);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    const auto moves = [&](ValueId input) {
      return is_position[input] && graph[input].type == node.type;
    };
    if (node.as<Map>() && node.as<Map>()->formula == sum && std::ranges::any_of(node.inputs, moves))
      is_position[value] = is_moved[value] = true;
  }
  return is_moved;
}

// Products that are stored as float32: one that is only such an output, as it then needs no kernel
// to convert it, and one that is only the terms of a sum, as they may be large and cancel.
std::vector<bool> find_wide_products(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> is_wide(graph.nodes.size());
  const auto widen = [&](ValueId value) {
    is_wide[value] =
        graph[value].as<MatMul>() && uses[value] == 1 && graph[value].type.dtype == DType::F32;
  };
  for (const Port& output : graph.outputs) widen(output.value);
  for (const Node& node : graph.nodes)
    if (const auto* sum = node.as<Reduce>(); sum && sum->combine == Op::Add) widen(node.inputs[0]);
  return is_wide;
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        exact_(find_coordinates(graph, graph.outputs)),
        is_flow_(find_flows(graph)),
        is_wide_(find_wide_products(graph)),
        reduced_(target.matrix_type(DType::F32)) {}

  Value operator()(Rewrite& rewrite, const Node& node, Values inputs) {
    Builder& builder = rewrite.builder();
    if (std::optional<MatrixNode> matrix = MatrixNode::of(node, inputs))
      return layer(*std::move(matrix), node, is_flow_[rewrite.current()],
                   is_wide_[rewrite.current()]);
    if (node.as<Attention>()) {
      const DType dtype = target_.matrix_type(node.type.dtype);
      if (inputs.size() > 3 && dtype == DType::F16) inputs[3] = saturated(inputs[3]);
      for (Value& input : inputs) input = converted(input, dtype);
      return builder.add(node.op, inputs);
    }
    for (size_t i = 0; node.role() == Role::Opaque && i < inputs.size(); ++i)
      inputs[i] = cast(inputs[i], graph_[node.inputs[i]].type.dtype);
    const Value result = builder.add(node.op, inputs);
    if (node.type.dtype != DType::F32 || !is_half(reduced_) || result.constant() ||
        node.stands_alone())
      return result;
    // What is computed from a narrow value is stored narrow, but for a sum, which may be large.
    const bool narrow = !exact_[rewrite.current()] && !node.as<Reduce>() &&
                        std::ranges::count(inputs, reduced_, &Value::dtype) > 0;
    const bool only_moves = node.role() == Role::Movement && inputs.size() == 1;
    if (!only_moves) builder.store_as(result, narrow ? reduced_ : DType::F32);
    return result;
  }

 private:
  Value layer(MatrixNode matrix, const Node& node, bool makes_flow, bool is_wide) {
    const DType given = graph_[node.inputs[0]].type.dtype;
    DType dtype = is_eight_bit(given) ? given : target_.matrix_type(given);
    const bool widens = (makes_flow || is_wide) && is_half(dtype) && target_.has_free_epilogues();
    if (widens && !matrix.result) matrix.result = DType::F32;
    Values narrowed{matrix.x, matrix.weights};
    if (!matrix.result) narrowed.insert(narrowed.end(), {matrix.bias, matrix.residual});
    const auto overflows = [&](Value input) { return input && !fits(input, dtype); };
    if (!is_eight_bit(given) &&
        ((makes_flow && !widens) || std::ranges::any_of(narrowed, overflows)))
      dtype = compute_type(given);

    const bool cuts_off =
        target_.precision() == Precision::Tf32 || stores_halves(target_.precision());
    if (cuts_off && (dtype == DType::F16 || dtype == DType::F32) && matrix.weights.constant() &&
        matrix.weights.dtype() == DType::F32) {
      Value& weights = rounded_[{matrix.weights.id(), dtype}];
      if (!weights) weights = rounded(node, matrix.weights, dtype);
      matrix.weights = weights;
    }
    matrix.x = converted(matrix.x, dtype);
    if (!is_eight_bit(dtype)) matrix.weights = converted(matrix.weights, dtype);
    if (!matrix.result) {
      if (matrix.bias) matrix.bias = converted(matrix.bias, dtype);
      if (matrix.residual) matrix.residual = converted(matrix.residual, dtype);
    } else if (matrix.result == DType::F32 && !makes_flow && !is_wide && dtype != DType::F32) {
      matrix.result = reduced_;
    }
    return matrix.build();
  }

  Value converted(Value x, DType dtype) {
    Value& known = casts_[{x.id(), dtype}];
    if (known) return known;
    // A sum's own kernel can narrow it, if no View lies between the two.
    if (x.dtype() != dtype && x.as<View>() && x.input(0).as<Reduce>())
      return known = x.builder().add(x.node().op, {cast(x.input(0), dtype)});
    return known = cast(x, dtype);
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> exact_;
  std::vector<bool> is_flow_;
  std::vector<bool> is_wide_;
  DType reduced_;
  std::map<std::pair<ValueId, DType>, Value> casts_;
  std::map<std::pair<ValueId, DType>, Value> rounded_;
};

}  // namespace

double largest_magnitude(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return largest_single(tensor.data(), tensor.count());
  double largest = 0;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const double magnitude = std::fabs(tensor.real(i));
    if (!(magnitude <= largest)) largest = std::isnan(magnitude) ? HUGE_VAL : magnitude;
  }
  return largest;
}

std::vector<bool> find_coordinates(const Graph& graph, const std::vector<Port>& outputs) {
  std::vector<bool> exact = find_moved_positions(graph);
  for (const Port& output : outputs) exact[output.value] = true;
  for (ValueId value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.role() == Role::Matrix) continue;
    if (node.as<GridSample>()) exact[node.inputs[1]] = true;
    if (node.as<RegionSample>()) exact[node.inputs[2]] = exact[node.inputs[3]] = true;
    const bool to_integer = !is_float(node.type.dtype) && size_of(node.type.dtype) > 1;
    if (exact[value] || to_integer || node.role() == Role::Opaque)
      for (const ValueId input : node.inputs) exact[input] = true;
  }
  return exact;
}

Graph choose_precision(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, Chooser(graph, target));
}

}  // namespace keel::core
