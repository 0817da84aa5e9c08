// Convolutions of one tensor whose results are added, as the branches of a RepVGG block are.
#pragma once

#include "passes/matrix_node.h"

namespace keel::core {

// Their sum but for their residuals, as one convolution, if the taps of one are among the other's.
std::optional<MatrixNode> sum_of_convolutions(const MatrixNode& a, const MatrixNode& b);

// x * scale + shift as a convolution of the same groups as `like`, whose input is x. The two are
// constant vectors.
MatrixNode scaling_convolution(const MatrixNode& like, Value scale, Value shift);

}  // namespace keel::core
