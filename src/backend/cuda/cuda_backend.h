#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

namespace cuda {
struct Driver;
}

// Throws `device_unavailable` unless the driver, that GPU and NVRTC are all usable.
// `driver` stands in for the installed one.
std::unique_ptr<Backend> make_cuda_backend(int ordinal, Precision precision,
                                           const cuda::Driver* driver = nullptr);

// The `device_unavailable` of a process that was forked after CUDA had started.
Error gpu_lost_to_fork();

// For a caller's own tensors, with no backend.
std::shared_ptr<std::byte> allocate_on_gpu(int ordinal, int64_t bytes);
std::shared_ptr<std::byte> allocate_pinned_for_gpu(int ordinal, int64_t bytes);
void await_gpu(int ordinal);
void copy_through_gpu(std::byte* to, bool is_to_gpu, const std::byte* from, bool is_from_gpu,
                      int64_t bytes);

}  // namespace keel::core
