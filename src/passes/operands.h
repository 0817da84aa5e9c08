// Matching the Maps that are one operation of two tensors.
#pragma once

#include <utility>

#include "graph/builder.h"
#include "graph/primitives/map.h"

namespace keel::core {

// The two tensors of a Map that is `op` of them and nothing else. `map` may be null.
std::optional<std::pair<Value, Value>> operands_of(Op op, const Map* map, const Values& inputs);
std::optional<std::pair<Value, Value>> operands_of(Op op, Value x);
// The other of the two, if one is `known`. Otherwise null.
Value other_operand(Op op, Value x, Value known);

}  // namespace keel::core
