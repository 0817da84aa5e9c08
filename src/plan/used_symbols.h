#pragma once

#include <set>
#include <vector>

#include "plan/schedule.h"

namespace keel::core {

// The ids of the symbols that a step's accesses and loop nest depend on.
std::set<int> symbols_used_by(const Step& step);
// The ids of the symbols on which a schedule's plan and results depend, in order. A plan for some
// values of these serves whatever the others are.
std::vector<int> symbols_used_by(const Schedule& schedule, const Target& target);

}  // namespace keel::core
