// The separate epilogue pass that follows a kernel which cannot fuse all of a step's epilogue.
#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda {

// Applies in place what `fused` leaves out. Empty if that is nothing. The nest's inputs are those
// of the step, and then its output.
std::optional<LoopNest> epilogue_pass(const Step& step, Fusion fused);

}  // namespace keel::core::cuda
