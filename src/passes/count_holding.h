#pragma once

#include "graph/graph.h"

namespace keel::core {

// Puts a Count node in the place of each pause that only measures a bounded count, so that the run
// goes on without the host. A pause stays if a size that depends on its count could exceed what it
// is at capacity, or if the host must compute with the count. Says whether it replaced any.
bool hold_counts(Graph& graph);

}  // namespace keel::core
