#include <algorithm>

#include "graph/primitives/conv.h"
#include "graph/primitives/pool.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

bool halves_an_image(const Pool& pool) {
  const auto halves = [](const Window& window) {
    return window.size == 2 && window.stride == 2 && window.dilation == 1 && window.before.is(0) &&
           window.after.is(0);
  };
  return pool.kind == Pool::Kind::Max && pool.windows.size() == 2 &&
         std::ranges::all_of(pool.windows, halves);
}

// The largest sum then gives the largest result.
bool is_monotonic(const Epilogue& epilogue) {
  const std::optional<Ramp> ramp = Ramp::from(epilogue.activation);
  return epilogue.is_plain() && !epilogue.residual && ramp && ramp->slope > 0;
}

// A pooled layer can neither split K, as a small one would, nor take Hopper's kernels unless they
// load its input in patches.
bool pools_quickly(const Conv& conv, const Shape& sums) {
  constexpr double kFewestSums = 1 << 20;
  const auto is_dense = [](const Window& window) {
    return window.stride == 1 && window.dilation == 1 && window.size <= 5;
  };
  return conv.groups == 1 && std::ranges::all_of(conv.windows, is_dense) &&
         !product(tap_counts(conv.windows)).is(1) && typical(product(sums)) >= kFewestSums;
}

}  // namespace

Graph pool_in_convolutions(const Graph& graph) {
  return Rewrite::run(graph, [](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
    const auto* pool = node.as<Pool>();
    const auto* conv = pool && halves_an_image(*pool) ? rewrite.sole<Conv>(inputs[0]) : nullptr;
    if (!conv || conv->is_pooled || inputs[0].dtype() != node.type.dtype ||
        !is_float(node.type.dtype) || !is_monotonic(conv->epilogue) ||
        !pools_quickly(*conv, inputs[0].shape()))
      return {};
    // With `ceil`, or sizes that are written differently, the shapes may not be the same.
    for (const size_t axis : {2, 3})
      if (node.type.shape[axis] != floor_div(inputs[0].shape()[axis], 2)) return {};
    Conv pooled = *conv;
    pooled.is_pooled = true;
    rewrite.builder().absorb_origins(inputs[0]);
    return rewrite.builder().add(pooled, inputs_of(inputs[0]));
  });
}

}  // namespace keel::core
