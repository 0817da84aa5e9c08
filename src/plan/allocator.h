// The one source of device memory.
#pragma once

#include <memory>
#include <mutex>

#include "plan/backend.h"
#include "plan/budget.h"

namespace keel::core {

class Allocator {
 public:
  struct Usage {
    int64_t held_bytes = 0;
    int64_t peak_bytes = 0;
    int64_t allocations = 0;
  };

  struct Release {
    Allocator* allocator;
    int64_t bytes;
    void operator()(std::byte* memory) const noexcept;
  };
  // Must not outlive the allocator.
  using Memory = std::unique_ptr<std::byte, Release>;

  Allocator(Backend& backend, std::shared_ptr<Budget> budget)
      : backend_(backend), budget_(std::move(budget)) {}

  // Null if the budget or the device has no room.
  Memory allocate(int64_t bytes);
  // What the budget and the device have left, once the host has `host_bytes` more in use.
  int64_t room(int64_t host_bytes = 0) const;
  Budget& budget() const { return *budget_; }
  // Of this allocator alone. Others may share its budget.
  Usage usage() const;

 private:
  Backend& backend_;
  std::shared_ptr<Budget> budget_;
  mutable std::mutex mutex_;
  Usage usage_;
};

}  // namespace keel::core
