#include "plan/placement.h"

#include "base/checked.h"

namespace keel::core {
namespace {

bool coexist(const Block& a, const Block& b) {
  return a.life.begin < b.life.end && b.life.begin < a.life.end;
}

int64_t lowest_gap(const Block& block, std::vector<const Block*> taken, int64_t offset) {
  std::ranges::sort(taken, {}, &Block::offset);
  for (const Block* other : taken) {
    if (other->offset - offset >= block.bytes) break;
    offset = std::max(offset, other->end());
  }
  return offset;
}

}  // namespace

int64_t place(std::vector<Block*> blocks, int64_t start) {
  std::erase_if(blocks, [](const Block* block) { return block->is_outside; });
  std::ranges::stable_sort(blocks, std::greater(), [](const Block* block) {
    return std::pair(block->is_placed, block->bytes);
  });
  int64_t top = start;
  for (auto next = blocks.begin(); next != blocks.end(); ++next) {
    check_cancelled();
    Block& block = **next;
    if (!block.is_placed) {
      std::vector<const Block*> taken;
      std::copy_if(blocks.begin(), next, std::back_inserter(taken),
                   [&](const Block* other) { return coexist(block, *other); });
      block.offset = lowest_gap(block, std::move(taken), start);
      block.is_placed = true;
    }
    top = std::max(top, checked_add(block.offset, block.bytes));
  }
  return top;
}

void spread(const std::vector<Block*>& blocks, const std::vector<size_t>& movable, Interval room,
            const std::function<bool(size_t, size_t)>& may_share) {
  for (const size_t i : movable) {
    check_cancelled();
    Block& block = *blocks[i];
    const auto must_avoid = [&](size_t j) {
      const Block& other = *blocks[j];
      return j != i && !other.is_outside &&
             (coexist(block, other) ||
              !(other.life.begin < block.life.begin ? may_share(j, i) : may_share(i, j)));
    };
    bool is_in_the_way = false;
    for (size_t j = 0; j < blocks.size() && !is_in_the_way; ++j)
      is_in_the_way = block.overlaps(*blocks[j]) && must_avoid(j);
    if (!is_in_the_way) continue;
    std::vector<const Block*> taken;
    for (size_t j = 0; j < blocks.size(); ++j)
      if (must_avoid(j)) taken.push_back(blocks[j]);
    const int64_t offset = lowest_gap(block, std::move(taken), room.begin);
    if (offset + block.bytes <= room.end) block.offset = offset;
  }
}

}  // namespace keel::core
