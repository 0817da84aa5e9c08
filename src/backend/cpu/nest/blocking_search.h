#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/nest/code.h"
#include "plan/loop_nest.h"

namespace keel::core::cpu {

// Compiles a nest without symbols for one blocking after another, and keeps the one that promises
// to be fastest. Its blocks are the largest that let its scratch fit on the stack, or else the
// smallest.
Code fastest_code(const LoopNest& nest, DType output_type, const Machine& machine);

}  // namespace keel::core::cpu
