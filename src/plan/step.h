#pragma once

#include <vector>

#include "plan/access.h"
#include "plan/loop_nest.h"

namespace keel::core {

// A symbol whose value is an int64 that the step reads from the first element of one of its inputs.
// On the host the symbol has its capacity.
struct HeldCount {
  int symbol = 0;
  size_t input = 0;
};

// One kernel: it writes its output's window, and nothing else.
struct Step {
  ValueId value = 0;
  const Node* node = nullptr;  // The one that makes `value`; others may be fused into it.
  // Those of `node`, in order, unless something is fused into it.
  std::vector<Access> inputs;
  std::vector<ValueId> input_values;
  Access output;
  std::vector<HeldCount> counts;
  std::vector<OriginPtr> origins;
  // Every step of an optimised program has one, but an Opaque. It is all that a step needs, and
  // what a matrix step falls back on where the backend has nothing faster.
  LoopNest nest;
};

// Writes the formula of the step's value, through every node fused into it, down to its inputs.
LoopNest lower(const Step& step, const Program& program);
// Does that if the target uses it.
void add_nest(Step& step, const Program& program, const Target& target);

// Narrows a step of one node to a box of its output, and its inputs to their footprints.
Step windowed(const Step& step, const Program& program, const Box& out, const Bindings& bindings);
// The part of each input that a step of one node reads.
std::vector<Box> footprints(const Step& step, const Box& out, const Bindings& bindings);

}  // namespace keel::core
