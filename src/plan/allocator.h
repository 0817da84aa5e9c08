// The one source of device memory.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "plan/backend.h"

namespace keel::core {

class Allocator {
 public:
  struct Usage {
    int64_t held_bytes = 0;
    int64_t peak_bytes = 0;
    int64_t allocations = 0;
  };

  struct Release {
    Allocator* allocator = nullptr;
    int64_t bytes = 0;
    void operator()(std::byte* memory) const noexcept;
  };
  // Must not outlive the allocator.
  using Memory = std::unique_ptr<std::byte, Release>;

  Allocator(Backend& backend, std::optional<int64_t> budget) : backend_(backend), budget_(budget) {}

  // Null if the budget or the device has no room.
  Memory allocate(int64_t bytes);
  // What the budget and the device have left, once the host has `host_bytes` more in use.
  int64_t room(int64_t host_bytes = 0) const;
  std::optional<int64_t> budget() const { return budget_; }
  Usage usage() const;

 private:
  Backend& backend_;
  std::optional<int64_t> budget_;
  mutable std::mutex mutex_;
  Usage usage_;
};

}  // namespace keel::core
