// Shape arithmetic. Exporters compute sizes with ordinary operators on tiny tensors, so any
// primitive's formula is run on symbolic elements, and no operator needs a rule of its own.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace keel::core {

constexpr int64_t kMostKnownElements = 64;

// The elements of `node` given those of its inputs, if they are few and depend on sizes alone. What
// its kernel would check becomes a requirement.
std::optional<std::vector<Expr>> fold_sizes(const Node& node, const Graph& graph,
                                            Requirements& requirements,
                                            const std::vector<std::vector<Expr>>& inputs);

}  // namespace keel::core
