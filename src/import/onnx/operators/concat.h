// Concat, which as in ONNX Runtime skips a part that has no elements, whatever its other sizes.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

Results concat_operator(const Call& call);

}  // namespace keel::core::onnx
