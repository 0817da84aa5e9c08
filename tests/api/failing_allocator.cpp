#include "api/failing_allocator.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace keel::support {
namespace {

std::atomic<int64_t> until_failure = -1;
std::atomic<bool> has_failed = false;
std::atomic<int64_t> live = 0;

bool may_allocate() {
  if (until_failure-- == 0) {
    has_failed = true;
    return false;
  }
  ++live;
  return true;
}

}  // namespace

void fail_allocation(int64_t number) {
  has_failed = false;
  until_failure = number;
}

bool allocation_has_failed() { return has_failed; }
int64_t live_allocations() { return live; }

// The linker's --wrap gives these their names.
extern "C" {

void* __real_calloc(size_t count, size_t size);
void __real_free(void* block);
void* __real_mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset);
int __real_munmap(void* pages, size_t bytes);

void* __wrap_calloc(size_t count, size_t size) {
  return may_allocate() ? __real_calloc(count, size) : nullptr;
}

void __wrap_free(void* block) {
  live -= block != nullptr;
  __real_free(block);
}

void* __wrap_mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset) {
  return may_allocate() ? __real_mmap(at, bytes, access, flags, file, offset) : MAP_FAILED;
}

int __wrap_munmap(void* pages, size_t bytes) {
  --live;
  return __real_munmap(pages, bytes);
}
}

}  // namespace keel::support

// A sanitizer replaces every form, so none may be left to forward to another.
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return keel::support::__wrap_calloc(bytes, 1);
}
void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* block) noexcept { keel::support::__wrap_free(block); }
void operator delete(void* block, size_t) noexcept { operator delete(block); }
void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete[](void* block, size_t) noexcept { operator delete(block); }
