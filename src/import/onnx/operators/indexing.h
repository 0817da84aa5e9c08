// Reading and writing by index, for the operators that are built on it.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// As ONNX's Gather.
Value take(Value data, size_t axis, Value indices);
// As GatherElements, with the indices broadcast to `shape`.
Value gather_along(Value data, size_t axis, const Shape& shape, Value indices);
// The indices as int64 in [0, extent). Any other fails the run, unless it `wraps` from the end.
Value checked_indices(Value indices, const Dim& extent, bool wraps = true);
// `count` zeros, but for `values` at their positions. A position outside them is skipped.
Value placed(Value values, Value positions, const Dim& count);

}  // namespace keel::core::onnx
