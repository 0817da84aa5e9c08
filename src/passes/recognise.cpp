#include "graph/primitives/matmul.h"
#include "passes/attention.h"
#include "passes/norms.h"
#include "passes/passes.h"

namespace keel::core {
namespace {

Value recognise_one(Rewrite& rewrite, const Node& node, const Values& inputs,
                    const Target& target) {
  if (const auto* attention = node.as<Attention>())
    return fit_attention(*attention, inputs, target);
  if (const auto* product = node.as<MatMul>();
      product && inputs.size() == 2 && !product->epilogue.activation)
    return recognise_attention(rewrite, inputs[0], inputs[1], target);
  return node.as<Map>() ? recognise_norm(*node.as<Map>(), inputs) : Value();
}

// Sizes that are only required to be equal may be written differently.
Value if_same_type(Value found, const Node& node) {
  return found && found.type() == node.type ? found : Value();
}

}  // namespace

Graph recognise(const Graph& graph, const Target& target) {
  const Graph recognised =
      Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) {
        return if_same_type(recognise_one(rewrite, node, inputs, target), node);
      });
  // By now the transpose of normalised keys has cancelled, and does not move before their norm.
  return Rewrite::run(
      simplify(recognised), [](Rewrite& rewrite, const Node& node, const Values& inputs) {
        const auto* view = node.as<View>();
        return view ? if_same_type(view_before_norm(rewrite, *view, inputs[0]), node) : Value();
      });
}

}  // namespace keel::core
