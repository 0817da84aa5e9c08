#pragma once

#include "backend/cuda/routine.h"

namespace keel::core::cuda {

// Applies in place what a routine leaves undone of a step's epilogue, if it leaves anything. The
// nest's inputs are the step's, and then its output.
std::optional<LoopNest> finishing_nest(const Step& step, Finish done);

}  // namespace keel::core::cuda
