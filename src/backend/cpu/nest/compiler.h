#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/nest/blocking.h"
#include "backend/cpu/nest/code.h"
#include "plan/loop_nest.h"

namespace keel::core::cpu {

// Code that needs no more scratch memory than this keeps it on the stack.
constexpr int64_t kStackScratchBytes = 48 << 10;

// Translates a nest without symbols, in the blocks that promise to be fastest. They are the largest
// that let its scratch fit on the stack, or else the smallest.
Code compile(const LoopNest& nest, DType output_type, const Machine& machine);
Code compile(const LoopNest& nest, Blocking blocking, DType output_type, const MapKernels& kernels);

}  // namespace keel::core::cpu
