// Lowers a node that reads a Choice without a branch, as each branch pauses the run. That works for
// a node that only computes sizes. It also works for most that follow a Squeeze of a count, as in
// `nonzero().squeeze()`: they give the same elements with an axis of 1 as without it.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// `whole`, but with shape `single` in a run where the symbol `count` is 1. That shape only lacks
// some axes of 1.
Choice squeezed_at_one(Value whole, const Dim& count, const Shape& single);

// The option that has the elements of both, if the other only lacks leading axes of 1. Else null.
Value with_leading_axes(const Choice& choice);

// As `for_chosen`, where `lower` lowers the operation, but with no branch if it can do without.
Items lower_for_chosen(Walk& walk, const Operation& operation, const Items& inputs,
                       const std::function<Items(const Items&)>& lower);

}  // namespace keel::core::onnx
