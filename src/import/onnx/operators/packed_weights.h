// Weights that are quantised in blocks. They are dequantised once, as the model is loaded.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// (x - zero) * scale in float32. The two others have the shape of `x`, but one element for each
// `block` along the axis.
Tensor dequantised_blocks(const Tensor& x, const Tensor& scales, const Tensor& zeros, size_t axis,
                          int64_t block);

Results matmul_n_bits(const Call& call);
Results matmul_bnb4(const Call& call);
Results gather_block_quantized(const Call& call);

}  // namespace keel::core::onnx
