#include "passes/float_weights.h"

#include <algorithm>
#include <cmath>

#include "passes/passes.h"

namespace keel::core {

Tensor transposed_matrix(const Tensor& matrix, DType dtype) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Tensor result(dtype, {columns, rows});
  TensorView from = matrix.view();
  from.shape = result.shape();
  from.window = whole(from.shape);
  from.strides = {1, columns};
  copy_window(from, result.view());
  return result;
}

bool can_regroup(const MatrixNode& layer) {
  const Tensor* weights = layer.weights.constant();
  return weights && weights->count() > 0 && compute_type(weights->dtype()) == DType::F32 &&
         !is_eight_bit(weights->dtype()) && (layer.conv || layer.weights.rank() == 2) &&
         (!layer.bias || layer.bias.constant()) && !layer.scale && !layer.result &&
         !layer.is_strict && layer.x.shape()[layer.channel_axis()].value();
}

bool can_reweigh(const Rewrite& rewrite, const MatrixNode& layer) {
  constexpr int kMostCopies = 8;  // The levels of a pyramid may share a head.
  return can_regroup(layer) && rewrite.uses(layer.weights) <= kMostCopies;
}

bool is_pointwise(const MatrixNode& layer) {
  return !layer.conv || (layer.conv->groups == 1 &&
                         std::ranges::all_of(layer.conv->windows, &Window::is_pointwise));
}

std::span<float> singles_of(const Tensor& tensor) {
  return {reinterpret_cast<float*>(tensor.data()), static_cast<size_t>(tensor.count())};
}

Value weights_like(Value like, const Tensor& singles) {
  const Tensor weights = like.dtype() == DType::F32 ? singles : singles.converted(like.dtype());
  return std::isfinite(largest_magnitude(weights)) ? like.builder().add_constant(weights) : Value();
}

Tensor weight_matrix(const MatrixNode& layer) {
  const Tensor& weights = *layer.weights.constant();
  if (!layer.conv) return weights.converted(DType::F32);
  const int64_t filters = weights.shape()[0];
  return transposed_matrix(weights.reshaped({filters, weights.count() / filters}), DType::F32);
}

bool set_weight_matrix(MatrixNode& layer, const Tensor& matrix) {
  if (largest_magnitude(matrix) < kSmallestHalfWeights) return false;
  Tensor weights = matrix;
  if (layer.conv) {
    Extents shape = layer.weights.constant()->shape();
    shape[0] = matrix.shape()[1];
    shape[1] = matrix.shape()[0] / element_count({shape.begin() + 2, shape.end()});
    weights = transposed_matrix(matrix, DType::F32).reshaped(shape);
  }
  const Value fitted = weights_like(layer.weights, weights);
  if (fitted) layer.weights = fitted;
  return static_cast<bool>(fitted);
}

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const int64_t depth = b.shape()[0];
  const int64_t columns = b.shape()[1];
  Tensor result(DType::F32, {a.shape()[0], columns});
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    check_cancelled();
    float* sums = singles_of(result).data() + row * columns;
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = singles_of(a)[row * depth + k];
      const float* terms = singles_of(b).data() + k * columns;
      for (int64_t column = 0; column < columns; ++column) sums[column] += factor * terms[column];
    }
  }
  return result;
}

}  // namespace keel::core
