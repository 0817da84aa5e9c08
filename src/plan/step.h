#pragma once

#include <vector>

#include "plan/access.h"
#include "plan/loop_nest.h"

namespace keel::core {

// One kernel: it writes its output's window, and nothing else.
struct Step {
  ValueId value = 0;
  const Node* node = nullptr;  // The one that makes `value`; others may be fused into it.
  // Those of `node`, in order, unless something is fused into it. An input that is on the host may
  // come again after all those, as the part of it that was copied to the device.
  std::vector<Access> inputs;
  std::vector<ValueId> input_values;
  Access output;
  const CountTable* counts = nullptr;  // Its program's, if that holds counts.
  std::vector<int> count_symbols;      // The held counts that its sizes depend on.
  // The count table's entry for the status of the last earlier Count, if any Count up to there
  // checks a requirement. The step must not run unless that entry is 0, as its accesses could be
  // out of range.
  std::optional<size_t> status_entry;
  std::vector<OriginPtr> origins;
  // Every step of an optimised program has one, but an Opaque. It is all that a step needs, and
  // what a matrix step falls back on where the backend has nothing faster.
  LoopNest nest;

  bool reads_counts() const { return !count_symbols.empty() || status_entry; }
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
