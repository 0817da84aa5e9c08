// Arithmetic on whole weights, such as folding a batch norm or dequantising, is worth faster loops
// than a Map's reference has. The results are the same.
#pragma once

#include <optional>

#include "graph/primitives/map.h"
#include "graph/tensor.h"

namespace keel::core {

// Empty unless the Map is a conversion, or adds, subtracts, multiplies and divides in float32.
std::optional<Tensor> fold_weights(const Map& map, const std::vector<Tensor>& inputs);

}  // namespace keel::core
