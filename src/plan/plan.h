// A schedule at concrete sizes: where each buffer lies, and what each step must wait for.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "plan/backend.h"
#include "plan/placement.h"
#include "plan/schedule.h"

namespace keel::core {

// A step that has work at these sizes, with its place in the plan.
struct PlannedStep {
  const Step* step = nullptr;
  Block workspace;
  std::vector<size_t> after;  // Earlier steps. Any order that respects these is a right one.
};

// Where a plan's memory is.
struct Addresses {
  std::span<std::byte* const> weights;  // Of each of the schedule's.
  std::byte* arena = nullptr;
  // Of every buffer that has no place in the arena, and of any that is not to use its place.
  std::map<BufferId, std::byte*> outside;
  std::map<BufferId, std::byte*> on_host;  // Of those that kernels read there.
};

struct Plan {
  // The runner's fault word.
  static constexpr Block kReserved{0, kAlignment};

  Bindings bindings;
  std::vector<PlannedStep> steps;
  std::vector<Block> buffers;     // By BufferId. Their lives are counted in steps.
  std::vector<BufferId> inputs;   // Filled before the first step, and left intact.
  std::vector<BufferId> outputs;  // Read after the last, as the count table is.
  int64_t arena_bytes = 0;
  OriginPtr peak;  // The node at which most memory is in use.

  bool reads_on_host() const;
  std::vector<Launch> launches(const Addresses& addresses) const;
  std::byte* address_of(BufferId id, const Addresses& addresses) const;
};

// Whether the buffers of the inputs and outputs are in the arena.
enum class Ports : uint8_t { Inside, Outside };

// Given the bindings, which steps run, the inputs and outputs, and the buffers' sizes, works out
// the rest and verifies it. A buffer that is already placed lives throughout, and nothing is put in
// the `reserved` blocks.
void complete(Plan& plan, const Schedule& schedule, const Backend& backend,
              std::vector<Block> reserved = {});
// Of the whole schedule.
Plan make_plan(const Schedule& schedule, Bindings bindings, const Backend& backend,
               Ports ports = Ports::Inside);

// Throws `internal` unless each access is inside its buffer and follows the writes to it, and any
// two blocks that share bytes have all uses of one ordered before all uses of the other. It shares
// no code with the planner.
void verify(const Plan& plan, const Schedule& schedule);

}  // namespace keel::core
