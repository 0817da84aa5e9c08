#include "runtime/arena.h"

#include "platform/fork.h"

namespace keel::core {

void Arena::await_enqueued_run() noexcept {
  if (fence) std::exchange(fence, nullptr)->wait();
}

void Arena::trim() noexcept {
  await_enqueued_run();
  runners.clear();
  memory.reset();
  blocks.free_idle();
}

void Arena::clear() noexcept {
  await_enqueued_run();
  last_run.reset();
  scan_output_bytes.clear();
  parking = {};
  pinned_inputs.clear();
  readback = {};
  trim();
}

// In a forked child, the threads that held the parent's leases are gone.
bool ArenaPool::Entry::is_leased() const { return leased_in == os::fork_generation(); }

// The session's own, or else the largest that is idle. One that the GPU is still busy in would make
// the run wait, so it is taken only if the budget has no room for another.
ArenaPool::Entry* ArenaPool::choose_for(const void* session) {
  const Budget& budget = allocator_.budget();
  Entry* best = nullptr;
  for (Entry& entry : entries_) {
    const Arena& arena = entry.arena;
    if (entry.is_leased()) continue;
    if (entry.session == session && arena.bytes() > 0) return &entry;
    if (arena.is_reserved && entry.session != session) continue;
    const bool has_room = !budget.limit() || arena.bytes() <= *budget.limit() - budget.held_bytes();
    if (arena.fence && has_room && !arena.fence->has_passed()) continue;
    if (!best || arena.bytes() > best->arena.bytes()) best = &entry;
  }
  return best;
}

ArenaPool::Lease::Lease(ArenaPool& pool, const void* session) : pool_(pool) {
  const std::scoped_lock lock(pool.mutex_);
  entry_ = pool.choose_for(session);
  if (!entry_) entry_ = &pool.entries_.emplace_back(pool.allocator_);
  if (entry_->session != session) {
    entry_->arena.last_run.reset();
    // No other arena may pass for that of the session's last run.
    for (Entry& other : pool.entries_)
      if (other.session == session && !other.arena.is_reserved) other.session = nullptr;
  }
  entry_->session = session;
  entry_->leased_in = os::fork_generation();
}

ArenaPool::Lease::~Lease() {
  const std::scoped_lock lock(pool_.mutex_);
  entry_->leased_in.reset();
}

template <typename Predicate>
void ArenaPool::free_if(const Predicate& is_spare) {
  const std::scoped_lock freeing(freeing_mutex_);
  std::list<Entry> spare;  // Freed after the next lock, as that may wait for the device.
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();)
    if (const auto entry = next++; is_spare(*entry)) spare.splice(spare.end(), entries_, entry);
}

void ArenaPool::forget(const void* session) noexcept {
  free_if([&](Entry& entry) {
    if (entry.session == session) {
      entry.session = nullptr;
      entry.arena.is_reserved = false;
    }
    return !entry.session && !entry.is_leased() && !entry.arena.is_prepared;
  });
}

void ArenaPool::free_idle() {
  free_if([](const Entry& entry) { return !entry.is_leased() && !entry.arena.is_reserved; });
}

}  // namespace keel::core
