// Counted loops, for the operators that are built on them.
#pragma once

#include "graph/control.h"

namespace keel::core::onnx {

// A `loop` that always goes on. A few trips are written out, which needs no pause.
Values repeat(const Dim& trips, const Values& initial,
              const std::function<Iteration(const Dim& index, const Values& carried)>& body);

}  // namespace keel::core::onnx
