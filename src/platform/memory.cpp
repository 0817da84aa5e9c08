// The memory of platform/os.h.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "platform/fork.h"
#include "platform/native.h"
#include "platform/os.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace keel::core::os {
namespace {

size_t huge_page_of(const void* byte) { return reinterpret_cast<uintptr_t>(byte) / kHugePage; }

// The deleter of divisible bytes. It holds one piece for each huge page that they touch.
struct Pieces {
  size_t first_page = 0;
  std::vector<std::shared_ptr<std::byte>> held;

  void operator()(std::byte*) { held.clear(); }
};

}  // namespace

// The block is aligned by hand, as only calloc leaves large blocks untouched until they are used.
std::shared_ptr<std::byte> allocate_zeroed(int64_t bytes) {
  constexpr size_t kCacheLine = 64;
  size_t room = static_cast<size_t>(bytes) + kCacheLine;
  void* const block = could_be_backed(bytes) ? std::calloc(room, 1) : nullptr;
  if (!block) fail(Code::OutOfMemory, "the host cannot provide {} bytes", bytes);
  void* start = block;
  auto* const data = static_cast<std::byte*>(std::align(kCacheLine, bytes, start, room));
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(data + bytes, room - bytes);
#endif
  prefer_huge_pages(data, bytes);
  return {data, [block](std::byte*) { std::free(block); }};
}

void discard(std::byte* memory, int64_t bytes) {
  void* first = memory;
  auto room = static_cast<size_t>(bytes);
  if (std::align(kHugePage, kHugePage, first, room))
    discard_pages(first, room / kHugePage * kHugePage);
}

Bytes allocate_divisible(int64_t bytes) {
  const std::shared_ptr<std::byte> block = allocate_zeroed(bytes);
  Pieces pieces{huge_page_of(block.get()), {}};
  std::byte* const end = block.get() + std::max<int64_t>(bytes, 1);
  for (std::byte* piece = block.get(); piece != end;) {
    const size_t size =
        std::min<size_t>(end - piece, kHugePage - reinterpret_cast<uintptr_t>(piece) % kHugePage);
    // The pages at the two ends may hold others' memory too, and go with the block.
    pieces.held.emplace_back(piece, [block, size](std::byte* first) {
      if (size == kHugePage) discard_pages(first, size);
    });
    piece += size;
  }
  return {{block.get(), std::move(pieces)}, bytes};
}

std::shared_ptr<std::byte> Bytes::share(std::string_view part) const {
  std::byte* const first = data.get() + (part.data() - text().data());
  const auto* all = std::get_deleter<Pieces>(data);
  if (!all) return {data, first};
  Pieces needed{huge_page_of(first), {}};
  if (!part.empty())
    for (size_t page = needed.first_page; page <= huge_page_of(&part.back()); ++page)
      needed.held.push_back(all->held.at(page - all->first_page));
  return {first, std::move(needed)};
}

// One reading answers for a second, until half of what it found has been asked for.
bool could_be_backed(int64_t bytes) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kSmall = int64_t{1} << 26;
  static Clock::time_point expiry;
  static int64_t allowance = 0;
  if (bytes < kSmall) return true;
  static auto* const kMutex = new PerProcess<std::mutex>;  // Threads may outlive the destructors.
  const std::scoped_lock lock(kMutex->get());
  if (bytes > allowance || Clock::now() > expiry) {
    const int64_t free = free_memory();
    if (bytes > free) return false;
    allowance = free / 2;
    expiry = Clock::now() + std::chrono::seconds(1);
  }
  allowance -= bytes;
  return true;
}

}  // namespace keel::core::os
