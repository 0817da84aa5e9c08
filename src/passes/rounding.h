#pragma once

#include "graph/tensor.h"

namespace keel::core {

// Float32 weights with only the bits that tensor cores keep of `dtype`: I8, F8, F16, or F32 for
// TF32. Each run of `taps` weights is one filter. Neighbouring pixels are alike, so what matters
// most is the error of a filter's sum: where that is better, a weight goes to its farther
// neighbour.
Tensor rounded_for_tensor_cores(const Tensor& weights, DType dtype, int64_t taps);

}  // namespace keel::core
