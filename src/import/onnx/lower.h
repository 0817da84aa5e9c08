// Turns a resolved model into a graph of primitives.
#pragma once

#include "import/onnx/resolve.h"

namespace keel::core::onnx {

// As ModelFile's methods of these names.
Lowered lower(const ResolvedModel& model, const Assumptions& assumptions);
Called call(const ResolvedModel& model, Lowering& caller, const Values& inputs, bool resizes);

}  // namespace keel::core::onnx
