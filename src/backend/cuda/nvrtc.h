#pragma once

#include <string>

namespace keel::core::cuda {

// Throws `device_unavailable` if NVRTC is absent or does not know the architecture.
void require_nvrtc(int architecture);
// CUDA C++ to a cubin. This needs no GPU, and any thread may call it.
std::string compile(const std::string& source, int architecture);

}  // namespace keel::core::cuda
