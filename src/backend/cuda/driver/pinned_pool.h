// Page-locked memory is slow to get and to free, so what comes back is kept for reuse.
#pragma once

#include "backend/cuda/driver/driver.h"

namespace keel::core::cuda {

// Any thread may call it, and its memory may outlive it.
class PinnedPool {
 public:
  explicit PinnedPool(const Device& device);

  // Its content is not set.
  std::shared_ptr<std::byte> take(int64_t bytes);

 private:
  struct Shelf;
  struct Lease;

  const Device& device_;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace keel::core::cuda
