// Writes a step's epilogue as CUDA, for a GEMM kernel of Keel's own to apply in registers.
#pragma once

#include <string>

#include "plan/step.h"

namespace keel::core::cuda {

// The Config function `epilogue(inputs, sum, row, vector, results)`, which turns the accumulators
// of `vector_width` neighbouring channels into Vectors to store. `inputs` are the step's from the
// bias on. `row` is the pixel's offset in the residual and `vector` the position in that pixel,
// both counted in vectors. The source holds no size, so that layers can share a kernel.
std::string fused_epilogue(const Step& step, int64_t vector_width);

}  // namespace keel::core::cuda
