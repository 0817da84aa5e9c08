// The matrix product, for the operators that are built on it.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// As NumPy's matmul.
Value matmul(Value a, Value b);
Value times(Value x, double factor);
// With its last two axes swapped, if the attribute `flag` says so.
Value transposed_if(const Call& call, const char* flag, Value x);

}  // namespace keel::core::onnx
