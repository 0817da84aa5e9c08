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
  if (const auto* view = node.as<View>()) return view_before_norm(rewrite, *view, inputs[0]);
  return node.as<Map>() ? recognise_norm(*node.as<Map>(), inputs) : Value();
}

}  // namespace

Graph recognise(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) {
    const Value found = recognise_one(rewrite, node, inputs, target);
    // Sizes that are only required to be equal may be written differently.
    return found && found.type() == node.type ? found : Value();
  });
}

}  // namespace keel::core
