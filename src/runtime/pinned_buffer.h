#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

// Host memory that the device copies at full speed, kept from one run to the next.
struct PinnedBuffer {
  // What it held may be lost.
  void reserve(Backend& backend, int64_t needed) {
    if (needed <= bytes) return;
    *this = {};
    memory = backend.allocate_pinned(needed);
    bytes = needed;
  }

  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

}  // namespace keel::core
