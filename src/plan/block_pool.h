// Memory whose sizes only a run reveals. Blocks are kept, so a run like the last allocates nothing.
#pragma once

#include <memory>
#include <vector>

#include "plan/allocator.h"

namespace keel::core {

class BlockPool {
 public:
  // A block is in use while anyone but the pool holds it.
  using Lease = std::shared_ptr<Allocator::Memory>;

  explicit BlockPool(Allocator& allocator) : allocator_(allocator) {}

  // What a request takes. Sizes come in steps, so that similar runs need the same blocks.
  static int64_t rounded(int64_t bytes);

  // Before the pool grows again, it frees the blocks that were only used before this call.
  void begin_run();
  // Null if there is no room.
  Lease take(int64_t bytes);
  // The device must have finished with what these two free.
  void free_idle();
  void free_once_unused(const Lease& block);
  int64_t held_bytes() const;

 private:
  struct Entry {
    Lease block;
    bool is_current = true;
  };

  Allocator& allocator_;
  std::vector<Entry> entries_;
};

}  // namespace keel::core
