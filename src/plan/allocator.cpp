#include "plan/allocator.h"

#include <algorithm>

namespace keel::core {

void Allocator::Release::operator()(std::byte* memory) const noexcept {
  const std::scoped_lock lock(allocator->mutex_);
  allocator->backend_.release(memory, bytes);
  allocator->usage_.held_bytes -= bytes;
}

Allocator::Memory Allocator::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (budget_ && bytes > *budget_ - usage_.held_bytes) return {nullptr, Release{}};
  Memory memory(backend_.allocate(bytes), Release{this, bytes});
  if (memory) {
    usage_.held_bytes += bytes;
    usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.held_bytes);
    ++usage_.allocations;
  }
  return memory;
}

Allocator::Usage Allocator::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

}  // namespace keel::core
