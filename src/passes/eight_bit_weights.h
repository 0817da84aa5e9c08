// A layer's constant weights as 8-bit steps, with one scale for each channel of its result.
#pragma once

#include <optional>
#include <span>

#include "passes/matrix_node.h"

namespace keel::core {

struct EightBitWeights {
  Tensor steps;
  std::vector<double> scales;

  // Rounded to I8 or F8. The weights must be finite.
  static EightBitWeights nearest(const MatrixNode& layer, DType dtype);
  // As I8, if that loses nothing but float32's own rounding.
  static std::optional<EightBitWeights> exact(const MatrixNode& layer);

  // Gives them to the layer, whose `x` now counts in steps of this size.
  void install(MatrixNode& layer, double input_step) const;
};

// Whether it is a plain convolution or product with constant float weights that suit these.
bool has_fixed_weights(const Graph& graph, const Node& node);
// What the layer's weights add up to in each channel of its result, where each channel of its input
// holds the one number given for it.
std::vector<double> response_to(const MatrixNode& layer, std::span<const float> input);
// Adds a number to each channel's bias.
void add_to_bias(MatrixNode& layer, const std::vector<double>& amounts);

}  // namespace keel::core
