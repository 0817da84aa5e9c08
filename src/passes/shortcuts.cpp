// A projection shortcut is a pointwise convolution whose result is only added to that of another.
// One convolution of both inputs never stores it.
#include <algorithm>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

bool has_one_tap(const Rewrite& rewrite, const MatrixNode& layer) {
  const auto is_one_tap = [](const Window& window) {
    return window.size == 1 && window.before.is(0) && window.after.is(0);
  };
  return layer.conv && layer.conv->groups == 1 && can_reweigh(rewrite, layer) &&
         std::ranges::all_of(layer.conv->windows, is_one_tap);
}

// The pixels that the layer reads.
Value subsampled(const MatrixNode& layer, Shape result) {
  result[1] = layer.x.size(1);
  return view(layer.x, result, [&](Index at) {
    for (size_t axis = 2; axis < at.size(); ++axis)
      at[axis] = at[axis] * layer.conv->windows[axis - 2].stride;
    return at;
  });
}

bool is_worth_joining(const MatrixNode& a, const MatrixNode& b, const Shape& result,
                      int64_t multiple) {
  // A strided layer's pixels are copied, which pays only where memory's bandwidth sets the time.
  constexpr double kFewestStrided = 1 << 24;
  // Each input is as a rule written in its place in the Concat, but may have to be copied there.
  const int64_t channels = a.x.size(1).constant() + b.x.size(1).constant();
  return a.x != b.x && channels < result[1].constant() &&
         provably_multiple(a.x.size(1), multiple) && provably_multiple(b.x.size(1), multiple) &&
         ((is_pointwise(a) && is_pointwise(b)) || typical(product(result)) >= kFewestStrided);
}

}  // namespace

Graph join_shortcuts(const Graph& graph, const Target& target) {
  return Rewrite::run(
      graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
        std::optional<MatrixNode> layer = MatrixNode::of(node, inputs);
        if (!layer || !layer->residual || !rewrite.is_sole(layer->residual) ||
            !has_one_tap(rewrite, *layer))
          return {};
        const auto other = MatrixNode::of(layer->residual.node(), inputs_of(layer->residual));
        const Shape& result = node.type.shape;
        const int64_t multiple = target.channel_multiple(target.matrix_type(node.type.dtype));
        if (!other || other->activation || !has_one_tap(rewrite, *other) ||
            !is_worth_joining(*layer, *other, result, multiple))
          return {};
        rewrite.builder().absorb_origins(layer->residual);
        layer->x = concat({subsampled(*layer, result), subsampled(*other, result)}, 1);
        layer->weights = concat({layer->weights, other->weights}, 1);
        layer->conv->windows = Windows(result.size() - 2);
        if (other->bias) layer->bias = layer->bias ? layer->bias + other->bias : other->bias;
        layer->residual = other->residual;
        return layer->build();
      });
}

}  // namespace keel::core
