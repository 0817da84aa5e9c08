// Fitting blocks that live at different times into one range of bytes.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "base/box.h"

namespace keel::core {

// Bytes of an arena.
struct Block {
  int64_t offset = 0;
  int64_t bytes = 0;
  bool is_outside = false;  // Then it is memory of its own, and has no offset.
  bool is_placed = false;   // Its offset is settled.
  Interval life;

  int64_t end() const { return offset + bytes; }
  bool overlaps(const Block& other) const {
    return !is_outside && !other.is_outside &&
           std::max(offset, other.offset) < std::min(end(), other.end());
  }
};

// Largest first, each at the lowest offset from `start` on that is free for its whole life. Returns
// where the last ends.
int64_t place(std::vector<Block*> blocks, int64_t start);

// Moves each of the `movable` blocks, which are placed, away from any that it would better not
// share bytes with, if there is a gap for it within `room`. Blocks are known by their positions,
// and `may_share` is asked about two whose lives do not meet, the earlier first.
void spread(const std::vector<Block*>& blocks, const std::vector<size_t>& movable, Interval room,
            const std::function<bool(size_t, size_t)>& may_share);

}  // namespace keel::core
