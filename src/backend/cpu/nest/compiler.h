#pragma once

#include <functional>

#include "backend/cpu/nest/blocking.h"
#include "backend/cpu/nest/code.h"

namespace keel::core::cpu {

// Code that needs no more scratch memory than this keeps it on the stack.
constexpr int64_t kStackScratchBytes = 48 << 10;

// Translates a nest without symbols.
Code compile(const LoopNest& nest, Blocking blocking, DType output_type, const MapKernels& kernels);

// Asks for code with ever smaller blocks, until its scratch fits on the stack or the blocks can
// shrink no further.
Code with_largest_block(const std::function<Code(int64_t elements)>& compile_for);

}  // namespace keel::core::cpu
