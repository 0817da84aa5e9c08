// Arithmetic on a layer's constant weights, for the passes that do some of its work in advance.
#pragma once

#include <span>

#include "passes/matrix_node.h"
#include "passes/rewrite.h"

namespace keel::core {

// If a layer's largest weight is below this, most of the others are subnormal in float16.
constexpr double kSmallestHalfWeights = 0x1p-10;

// Whether its weights and bias are constant floats, and its sums may be taken in any order.
bool can_regroup(const MatrixNode& layer);
// Whether it may also get new weights of its own. The steps of an unrolled loop share theirs, and a
// copy for each would take long to make.
bool can_reweigh(const Rewrite& rewrite, const MatrixNode& layer);
// Whether each result comes from all the channels of one pixel or row, and nothing else.
bool is_pointwise(const MatrixNode& layer);

// The elements of a float32 tensor that Keel has allocated, as those of a file need not be aligned.
std::span<float> singles_of(const Tensor& tensor);
// Float32 results as a constant of the type of `like`. Null unless all are finite in that type.
Value weights_like(Value like, const Tensor& singles);

// A layer's weights as a float32 matrix, with a column for each channel of its result.
Tensor weight_matrix(const MatrixNode& layer);
// Gives the layer such a matrix, which may have other numbers of channels. False if that does not
// fit the type of its weights, or is so small that float16 would lose most of its bits.
[[nodiscard]] bool set_weight_matrix(MatrixNode& layer, const Tensor& matrix);
// Of two float32 matrices that Keel has allocated.
Tensor matrix_product(const Tensor& a, const Tensor& b);

// A copy, of this type.
Tensor transposed_matrix(const Tensor& matrix, DType dtype);

}  // namespace keel::core
