#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

std::unique_ptr<Backend> make_cpu_backend(int threads, std::vector<std::string> warnings = {});

}  // namespace keel::core
