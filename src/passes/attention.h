// Finds attention by what it computes, whatever an exporter has put between its parts.
#pragma once

#include "graph/primitives/attention.h"
#include "passes/rewrite.h"
#include "passes/target.h"

namespace keel::core {

// The product of weights and values, or of their transposes, as an Attention, or null. Between the
// two products and the softmax there may be reshapes, casts, scales, added biases and masks, and a
// guard against NaN.
Value recognise_attention(Rewrite& rewrite, Value a, Value b, const Target& target);

// The attention in the form that the target runs best.
Value fit_attention(Attention attention, Values operands, const Target& target);

}  // namespace keel::core
