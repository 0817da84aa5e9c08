#pragma once

#include <vector>

namespace keel::support {

// The ids of this process's children, the dead that it has not yet reaped too.
std::vector<int> children();

}  // namespace keel::support
