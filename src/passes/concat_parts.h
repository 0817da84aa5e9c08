// A layer of a Concat of channels is the sum of a layer of each part.
#pragma once

#include <span>

#include "passes/matrix_node.h"

namespace keel::core {

struct ConcatPart {
  Value value;
  Interval channels;  // Of the whole.
};

// The parts of a layer's input, with those of nested Concats if `depth` is over 1. Empty unless the
// input is a Concat of channels, and each result is a sum over all of them that can be regrouped.
std::vector<ConcatPart> input_parts(const MatrixNode& layer, int depth = 1);

// The weights that these parts meet.
Value weights_for(const MatrixNode& layer, std::span<const ConcatPart> parts);
// The layer of only these parts, with all its epilogue. `weights` are those for them.
MatrixNode restricted_to(MatrixNode layer, std::span<const ConcatPart> parts, Value weights);
// The layer of one part, with no epilogue.
MatrixNode sum_over(const MatrixNode& layer, const ConcatPart& part);

}  // namespace keel::core
