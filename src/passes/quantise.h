// The passes that give convolutions and products 8-bit operands. All take a graph of whole layers.
#pragma once

#include "passes/calibration.h"
#include "passes/matrix_node.h"

namespace keel::core {

// The convolutions and products with constant float weights, in order.
std::vector<ValueId> find_float_layers(const Graph& graph);

// Quantises those that the calibration says to. On a target with no 8-bit kernels they round alike,
// but multiply floats.
Graph quantise(const Graph& graph, const Calibration& calibration, const Target& target);
// The same, but keeps each layer's float form too. A last input with no name, of one bool for each
// of the calibration's layers, says which are to be quantised in a run.
Graph quantise_switchably(const Graph& graph, const Calibration& calibration, const Target& target);

// Where a model dequantises a layer's input and weights, multiplies the integers themselves.
Graph multiply_integers(const Graph& graph, const Target& target);

// Has a tensor that is only read as eight bits stored so by the layer that makes it, also through
// max pools, Views and Concats.
Graph narrow_early(const Graph& graph, const Target& target);

// Where the target has no kernel for an 8-bit layer, multiplies the same numbers as floats. Sums of
// integers are then still exact, up to 2^24.
Graph widen_operands(const Graph& graph, const Target& target);

}  // namespace keel::core
