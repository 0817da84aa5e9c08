#include <algorithm>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

Value steps_as_floats(Value x) {
  // A value that is computed where it is used is not rounded to its type.
  return map_all(
      {x}, [&](std::span<const Expr> in) { return cast(cast(in[0], x.dtype()), DType::F32); },
      DType::F32);
}

// An 8-bit layer as a float one of the same steps, with the same epilogue.
Value widened_whole(MatrixNode layer) {
  layer.x = steps_as_floats(layer.x);
  layer.weights = cast(layer.weights, DType::F32);
  layer.is_strict = true;
  return layer.build();
}

// The same, with a Map for its epilogue.
Value widened(const MatrixNode& given, const TensorType& result) {
  const MatrixNode sum{.conv = given.conv,
                       .x = steps_as_floats(given.x),
                       .weights = cast(given.weights, DType::F32),
                       .is_strict = true};
  Values parts{sum.build()};
  for (const Value& vector : {given.scale, given.bias})
    if (vector)
      parts.push_back(along_axis(cast(vector, DType::F32), given.channel_axis(), result.rank()));
  if (given.residual) parts.push_back(given.residual);
  const auto finish = [&](std::span<const Expr> in) {
    Expr total = in[0] * in[1];
    if (given.bias) total = total + in[2];
    if (given.residual)
      total = total + (given.residual_formula ? with_operands(given.residual_formula, in.last(1))
                                              : in.back());
    return given.activation ? with_operands(given.activation, {&total, 1}) : total;
  };
  return map_all(parts, finish, result.dtype);
}

}  // namespace

Graph widen_operands(const Graph& graph, const Target& target) {
  const auto lacks_kernel = [&](const Node& node) {
    if (is_plain(node)) return false;
    const DType dtype = graph[node.inputs[0]].type.dtype;
    const auto* conv = node.as<Conv>();
    return is_eight_bit(dtype) && (!target.multiplies(dtype) || (conv && conv->groups != 1));
  };
  if (std::ranges::none_of(graph.nodes, lacks_kernel)) return graph;
  return Rewrite::run(graph, [&](Rewrite&, const Node& node, const Values& inputs) {
    if (!lacks_kernel(node)) return Value();
    const MatrixNode layer = *MatrixNode::of(node, inputs);
    return target.has_free_grouped_epilogues() ? widened_whole(layer) : widened(layer, node.type);
  });
}

}  // namespace keel::core
