// The matrix product, for the operators that are built on it.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// As NumPy's matmul.
Value matmul(Value a, Value b);
Value times(Value x, double factor);

}  // namespace keel::core::onnx
