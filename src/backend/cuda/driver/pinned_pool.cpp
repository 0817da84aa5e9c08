#include "backend/cuda/driver/pinned_pool.h"

#include <map>
#include <mutex>

#include "backend/cuda/driver/transfers.h"
#include "plan/block_pool.h"

namespace keel::core::cuda {

using Blocks = std::multimap<int64_t, std::shared_ptr<std::byte>>;  // By size.

struct PinnedPool::Shelf {
  std::mutex mutex;
  Blocks idle;
  int64_t idle_bytes = 0;
};

// It holds the map's node, so that giving a block back allocates nothing.
struct PinnedPool::Lease {
  explicit Lease(std::shared_ptr<Shelf> from) : shelf(std::move(from)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (!block) return;
    const std::scoped_lock lock(shelf->mutex);
    shelf->idle_bytes += block.key();
    shelf->idle.insert(std::move(block));
  }

  std::shared_ptr<Shelf> shelf;
  Blocks::node_type block;
};

PinnedPool::PinnedPool(const Device& device) : device_(device), shelf_(std::make_shared<Shelf>()) {}

std::shared_ptr<std::byte> PinnedPool::take(int64_t bytes) {
  constexpr int64_t kMostIdleBytes = 256 << 20;
  const int64_t size = BlockPool::rounded(bytes);
  const auto lease = std::make_shared<Lease>(shelf_);
  Blocks outside;
  {
    const std::scoped_lock lock(shelf_->mutex);
    if (const auto fit = shelf_->idle.lower_bound(size);
        fit != shelf_->idle.end() && fit->first <= 2 * size) {
      shelf_->idle_bytes -= fit->first;
      lease->block = shelf_->idle.extract(fit);
    } else if (shelf_->idle_bytes > kMostIdleBytes) {  // They are of sizes that no longer come.
      outside.swap(shelf_->idle);
      shelf_->idle_bytes = 0;
    }
  }
  outside.clear();
  if (!lease->block)
    lease->block = outside.extract(outside.emplace(size, allocate_pinned(device_, size)));
  return {lease, lease->block.mapped().get()};
}

}  // namespace keel::core::cuda
