// The host's side of kernels/epilogue.cuh: a step's epilogue, for a kernel to apply in registers.
#pragma once

#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/kernels/epilogue_params.h"
#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda {

// Adds kVectorWidth, the types of the sums, of the epilogue's inputs and of the output, and the
// function `epilogue`, which turns the sums of that many neighbouring channels into Vectors to
// store. The source holds no size, so that layers can share a kernel.
void add_epilogue(TemplateConfig& config, const Step& step, int64_t vector_width);

kernels::EpilogueInputs epilogue_inputs(const Request& request);

}  // namespace keel::core::cuda
