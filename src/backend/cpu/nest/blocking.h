// Chooses which two loops of a nest the interpreter runs a block at a time.
#pragma once

#include <functional>
#include <optional>

#include "plan/loop_nest.h"

namespace keel::core::cpu {

struct BlockAxis {
  Dim variable;  // The number 0 if the nest has no loop for it.
  int64_t size = 1;
};

struct Blocking {
  BlockAxis rows;
  BlockAxis lanes;
  // Whether the loops over blocks go outside the nest's others. What depends only on the place in
  // a block is then computed once.
  bool is_outermost = false;
};

// The loops that a block runs along, and where they go.
struct BlockLoops {
  Dim rows;
  Dim lanes;
  bool is_outermost = false;
};

// Blocks of about `elements`.
Blocking blocks_along(const LoopNest& nest, const BlockLoops& loops, int64_t elements);

// The same rows, and lanes of which that many blocks make one of these. Empty if they would be too
// short, or are reduced: sums are in the same order in both.
std::optional<Blocking> with_lanes_divided(const LoopNest& nest, Blocking blocking, int64_t parts);

// Proposes loops for blocks of about `elements`, the likeliest first, and at least once.
// `is_better` says whether a proposal beats all before it. The search ends once `goes_on` is false.
void search_block_loops(const LoopNest& nest, int64_t elements,
                        const std::function<bool(const BlockLoops&)>& is_better,
                        const std::function<bool()>& goes_on);

}  // namespace keel::core::cpu
