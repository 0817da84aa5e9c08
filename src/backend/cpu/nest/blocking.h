// Chooses which two loops of a nest the interpreter runs a block at a time.
#pragma once

#include "plan/loop_nest.h"

namespace keel::core::cpu {

struct BlockAxis {
  Dim variable;  // The number 0 if the nest has no loop for it.
  int64_t size = 1;
};

struct Blocking {
  BlockAxis rows;
  BlockAxis lanes;
};

// Blocks of about `elements`.
Blocking choose_blocking(const LoopNest& nest, int64_t elements);

}  // namespace keel::core::cpu
