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
// Applies a function from [rows, n] to [rows, m] along one axis.
Value along_rows(Value x, size_t axis, const std::function<Value(Value rows)>& function);
// Each element combined with those before it along the axis.
Value running(Value x, Op combine, size_t axis);

}  // namespace keel::core::onnx
