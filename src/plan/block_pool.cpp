#include "plan/block_pool.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"

namespace keel::core {

int64_t BlockPool::rounded(int64_t bytes) {
  constexpr int64_t kSmall = 1 << 20;
  const auto floor = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes));
  return round_up(std::max<int64_t>(bytes, 1),
                  std::max(floor < kSmall ? floor : floor / 8, kAlignment));
}

void BlockPool::begin_run() {
  for (Entry& entry : entries_) entry.is_current = false;
}

BlockPool::Lease BlockPool::take(int64_t bytes) {
  const int64_t size = rounded(bytes);
  for (Entry& entry : entries_) {
    if (entry.block.use_count() > 1 || entry.block->get_deleter().bytes != size) continue;
    entry.is_current = true;
    return entry.block;
  }
  std::erase_if(entries_, [](const Entry& entry) {
    return !entry.is_current && entry.block.use_count() == 1;
  });
  Allocator::Memory memory = allocator_.allocate(size);
  if (!memory) return nullptr;
  return entries_.emplace_back(Entry{std::make_shared<Allocator::Memory>(std::move(memory))}).block;
}

void BlockPool::free_idle() {
  std::erase_if(entries_, [](const Entry& entry) { return entry.block.use_count() == 1; });
}

void BlockPool::free_once_unused(const Lease& block) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.block == block; });
}

int64_t BlockPool::held_bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.block->get_deleter().bytes;
  return bytes;
}

}  // namespace keel::core
