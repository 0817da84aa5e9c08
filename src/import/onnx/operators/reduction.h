// Reductions that other operators are built from.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// The axes stay, with size 1.
Value reduce(Value x, Op combine, Axes axes, bool mean = false);
// Drops axes of size 1.
Value without_axes(Value x, const Axes& axes);
// The index of the first, or the last, of the largest or smallest elements. The axis stays.
Value index_of_extreme(Value x, Op extreme, size_t axis, bool last = false);

}  // namespace keel::core::onnx
