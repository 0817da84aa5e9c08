// The worker's side of an isolated engine.
#pragma once

#include "runtime/options.h"

namespace keel::core {

using BackendOpener = std::unique_ptr<Backend> (*)(const Options&);

// Answers the process that started this one, and exits when that has gone.
[[noreturn]] void serve_engine(BackendOpener open);

}  // namespace keel::core
