// Exporters wrap NMS and its like in `if (count == 0) return empty;`. Keel's kernels accept empty
// tensors, so such a branch needs no decision: the side for a count above zero can always run.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace keel::core {

// A branch that has just been built, by its three pauses.
struct BuiltBranch {
  Expr condition;
  size_t test = 0;   // Before the side for a true condition,
  size_t leave = 0;  // between the two sides,
  size_t join = 0;   // and after the other.
  Values yes;
  Values no;
};

// If the branch only guards against a size of zero, this removes its pauses and gives its results.
std::optional<Values> remove_empty_guard(Builder& builder, const BuiltBranch& branch);

}  // namespace keel::core
