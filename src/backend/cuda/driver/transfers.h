// Getting tensors to and from the GPU: copies, pinned memory, and the caller's pointers and
// streams.
#pragma once

#include "backend/cuda/driver/driver.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// The device's context must be current.
void enqueue_copy(const Device& device, const Transfer& transfer, CUstream stream);

// These implement the Backend methods of the same names.
std::shared_ptr<std::byte> allocate_pinned(const Device& device, int64_t bytes);
std::shared_ptr<std::byte> allocate_for_caller(const Device& device, int64_t bytes);
void check_callers_memory(const Device& device, const std::byte* memory, int64_t bytes);
void await_callers_stream(const Device& device, CUstream stream);

// Throws `invalid_input` for a stream that cannot be used. The device's context must be current.
bool is_being_captured(const Device& device, CUstream stream);

// Whether kernels reach these bytes at the same address: on the device, or pinned on the host.
bool is_mapped(const Device& device, const std::byte* memory, int64_t bytes);
// Copies between two of the caller's buffers, after the work on the default stream. At least one is
// on a GPU, and such a buffer's address and size are checked.
void copy_callers(const Driver& driver, std::byte* to, bool is_to_gpu, const std::byte* from,
                  bool is_from_gpu, int64_t bytes);

}  // namespace keel::core::cuda
