// Turns a resolved model into a graph of primitives.
#pragma once

#include "import/onnx/resolve.h"

namespace keel::core::onnx {

// As ModelFile::lower.
Lowered lower(const ResolvedModel& model, const Assumptions& assumptions);

}  // namespace keel::core::onnx
