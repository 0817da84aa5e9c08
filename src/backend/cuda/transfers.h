// Getting tensors to and from the GPU: copies, pinned memory, and the caller's pointers and
// streams.
#pragma once

#include "backend/cuda/driver.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// A CUDA stream of its own, so that copies run beside kernels.
class Copier {
 public:
  explicit Copier(const Device& device);

  void begin(const Transfer& transfer);
  void end();

 private:
  bool begin_pitched(const Transfer& transfer) const;

  const Device& device_;
  Owned<CUstream> stream_;
  bool is_busy_ = false;
};

// As Backend's methods of these names.
std::shared_ptr<std::byte> allocate_pinned(const Device& device, int64_t bytes);
std::shared_ptr<std::byte> allocate_for_caller(const Device& device, int64_t bytes);
void check_callers_memory(const Device& device, const std::byte* memory, int64_t bytes);
void await_callers_stream(const Device& device, CUstream stream);

// At least one end is on a GPU, and is checked. It follows the work on the default stream.
void copy_callers(const Driver& driver, std::byte* to, bool is_to_gpu, const std::byte* from,
                  bool is_from_gpu, int64_t bytes);

}  // namespace keel::core::cuda
