// Fitting blocks that live at different times into one range of bytes.
#pragma once

#include <algorithm>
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

}  // namespace keel::core
