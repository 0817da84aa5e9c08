#include "plan/allocator.h"

#include <algorithm>

namespace keel::core {

void Allocator::Release::operator()(std::byte* memory) const noexcept {
  const std::scoped_lock lock(allocator->mutex_);
  allocator->backend_.release(memory, bytes);
  allocator->usage_.held_bytes -= bytes;
  allocator->budget_->refund(bytes);
}

Allocator::Memory Allocator::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!budget_->charge(bytes)) return nullptr;
  std::byte* memory = nullptr;
  try {
    memory = backend_.allocate(bytes);
  } catch (...) {
    budget_->refund(bytes);
    throw;
  }
  if (!memory) {
    budget_->refund(bytes);
    return nullptr;
  }
  usage_.held_bytes += bytes;
  usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.held_bytes);
  ++usage_.allocations;
  return {memory, Release{this, bytes}};
}

int64_t Allocator::room(int64_t host_bytes) const {
  const int64_t free = backend_.free_bytes() - (backend_.is_discrete() ? 0 : host_bytes);
  return budget_->limit() ? std::min(free, *budget_->limit() - budget_->held_bytes()) : free;
}

Allocator::Usage Allocator::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

}  // namespace keel::core
