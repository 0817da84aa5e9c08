#pragma once

#include "graph/primitives/map.h"
#include "graph/primitives/view.h"
#include "passes/rewrite.h"

namespace keel::core {

// The Map as a Norm, if it ends one that an exporter has written out. Otherwise null.
Value recognise_norm(const Map& map, const Values& inputs);

// A kernel stores a row where it has read it, so a View of a norm's result, such as a partition
// into windows, would be a copy. This gives the same as the norm of a View, or null.
Value view_before_norm(Rewrite& rewrite, const View& view, Value x);

}  // namespace keel::core
