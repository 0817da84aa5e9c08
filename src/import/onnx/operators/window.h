// Convolution, for the operators that are built on it.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// With the attributes that `call` has as a Conv would. The bias may be null.
Value convolve(const Call& call, Value x, Value weights, Value bias);

}  // namespace keel::core::onnx
