#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

// Throws `device_unavailable` unless the driver, that GPU and NVIDIA's libraries are all usable.
std::unique_ptr<Backend> make_cuda_backend(int ordinal, Precision precision);

}  // namespace keel::core
