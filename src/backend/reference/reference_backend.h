#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

// Runs the graph as imported, with each primitive's reference kernel. It is slow, and is what the
// passes and the other backends are tested against.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace keel::core
