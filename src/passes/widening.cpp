#include <algorithm>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

// An 8-bit layer as a float one of the same steps, and a Map.
Value widened(const MatrixNode& given, const TensorType& result) {
  // A value that is computed where it is used is not rounded to its type.
  const Value x = map_all(
      {given.x},
      [&](std::span<const Expr> in) { return cast(cast(in[0], given.x.dtype()), DType::F32); },
      DType::F32);
  const MatrixNode sum{
      .conv = given.conv, .x = x, .weights = cast(given.weights, DType::F32), .is_strict = true};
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
    return lacks_kernel(node) ? widened(*MatrixNode::of(node, inputs), node.type) : Value();
  });
}

}  // namespace keel::core
