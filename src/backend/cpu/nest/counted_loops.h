// Most nests that depend on held counts have them only as the lengths of their outer loops.
// Such a nest is compiled once for longer loops, and then serves every smaller count.
#pragma once

#include <optional>
#include <vector>

#include "plan/step.h"

namespace keel::core::cpu {

struct CountedLoop {
  Dim variable;  // With the number that it is compiled for as its extent.
  Dim length;    // In held counts.
};

struct CountedNest {
  // Empty if the step's counts are anywhere else.
  static std::optional<CountedNest> of(const Step& step, const Bindings& bindings);

  std::vector<LoopNest> parts;  // As `split_loops` gives them. Each has all of the loops.
  std::vector<CountedLoop> loops;
};

}  // namespace keel::core::cpu
