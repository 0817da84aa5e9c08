#include "plan/tiling/overlap.h"

#include <algorithm>
#include <map>
#include <utility>

namespace keel::core::tiling {
namespace {

// Returns where the sweep's memory then ends.
int64_t alternate_bands(Sweep& sweep, int64_t most) {
  std::map<BufferId, int64_t> largest;
  for (const Tile& tile : sweep.tiles)
    for (const auto* copies : {&tile.loads, &tile.stores})
      for (const Copy& copy : *copies)
        largest[copy.buffer] = std::max(largest[copy.buffer], tile.plan.buffers[copy.buffer].bytes);
  for (const BufferId buffer : sweep.kept) largest.erase(buffer);

  int64_t top = sweep.fullest().plan.arena_bytes;
  for (const auto& [buffer, bytes] : largest) {
    if (sweep.tiles.size() == 1 || bytes > (most - top) / 2) continue;
    int64_t turn = 0;
    for (Tile& tile : sweep.tiles) {
      tile.plan.buffers[buffer].offset = top + turn++ % 2 * bytes;
      tile.plan.arena_bytes = top + 2 * bytes;
    }
    top += 2 * bytes;
  }
  return top;
}

Block on_host(const Copy& copy) {
  return {copy.on_host.offset, (copy.count - 1) * copy.on_host.pitch + copy.bytes};
}

// On the device, a tile's copies touch only its own buffers, so checking those covers them. On the
// host, two copies can conflict only in parked bytes, as only those are both read and written.
bool can_pass(const Copy& copy, const Plan& own, const Plan& other,
              const std::vector<Copy>& between) {
  const auto shares = [&](const Block& block) { return block.overlaps(own.buffers[copy.buffer]); };
  const auto shares_parking = [&](const Copy& each) {
    return copy.array == Copy::Array::Parking && each.array == Copy::Array::Parking &&
           on_host(copy).overlaps(on_host(each));
  };
  return std::ranges::none_of(other.buffers, shares) &&
         std::ranges::none_of(other.steps, shares, &PlannedStep::workspace) &&
         std::ranges::none_of(between, shares_parking);
}

}  // namespace

void overlap_copies(RunPlan& plan, const Schedule& schedule, int64_t bytes) {
  Tile* before = nullptr;
  for (Sweep& sweep : plan.sweeps) {
    plan.arena_bytes = std::max(plan.arena_bytes, alternate_bands(sweep, bytes));
    for (Tile& second : sweep.tiles) {
      verify(second.plan, schedule);
      Tile* first = std::exchange(before, &second);
      if (!first) continue;
      for (Copy& store : first->stores)
        store.is_overlapped = can_pass(store, first->plan, second.plan, second.loads);
      for (Copy& load : second.loads)
        load.is_overlapped = can_pass(load, second.plan, first->plan, first->stores);
    }
  }
  verify(plan, schedule);
}

}  // namespace keel::core::tiling
