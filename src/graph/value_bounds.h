#pragma once

#include <optional>

#include "graph/builder.h"

namespace keel::core {

// A size such that every element of the value is a whole number from 0 to it, as a sum of flags is.
// Empty if none is known.
std::optional<Dim> upper_bound_of(Value value);

}  // namespace keel::core
