#pragma once

#include "graph/graph.h"

namespace keel::core {

// Puts a Count node in the place of each pause that only measures a bounded count, so that the run
// goes on without the host. A pause stays if its count has no capacity that covers every size
// written in it, or if the host must compute with it. Says whether it replaced any.
bool hold_counts(Graph& graph);

}  // namespace keel::core
