#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

namespace cuda {
struct Driver;
}

// Throws `device_unavailable` unless the driver, that GPU and NVIDIA's libraries are all usable.
// `driver` stands in for the installed one.
std::unique_ptr<Backend> make_cuda_backend(int ordinal, Precision precision,
                                           const cuda::Driver* driver = nullptr);

}  // namespace keel::core
