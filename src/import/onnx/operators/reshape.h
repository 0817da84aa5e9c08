// Reshape, whose target may hold 0 for the input's own size and -1 for what is left.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

Results reshape_operator(const Call& call);

}  // namespace keel::core::onnx
