#include "plan/tiling/overlap.h"

#include <algorithm>
#include <utility>

namespace keel::core::tiling {
namespace {

Block on_host(const Copy& copy) {
  return {copy.on_host.offset, (copy.count - 1) * copy.on_host.pitch + copy.bytes};
}

bool share_parking(const Copy& a, const Copy& b) {
  return a.array == Copy::Array::Parking && b.array == Copy::Array::Parking &&
         on_host(a).overlaps(on_host(b));
}

// On the device, a tile's copies touch only its own buffers, so checking those covers them. On the
// host, two copies can conflict only in parked bytes, as only those are both read and written.
bool can_pass(const Copy& copy, const Plan& own, const Plan& other,
              const std::vector<Copy>& between) {
  const auto shares = [&](const Block& block) { return block.overlaps(own.buffers[copy.buffer]); };
  return std::ranges::none_of(other.buffers, shares) &&
         std::ranges::none_of(other.steps, shares, &PlannedStep::workspace) &&
         std::ranges::none_of(between, [&](const Copy& each) { return share_parking(copy, each); });
}

// Whether a load conflicts with the stores of the tile two before its own, which run at the same
// time.
bool meets_stores(const Copy& load, const Plan& own, const Tile& earlier) {
  return std::ranges::any_of(earlier.stores, [&](const Copy& store) {
    return store.is_overlapped &&
           (share_parking(load, store) ||
            own.buffers[load.buffer].overlaps(earlier.plan.buffers[store.buffer]));
  });
}

}  // namespace

void overlap_copies(RunPlan& plan) {
  Tile* first = nullptr;
  const Tile* earlier = nullptr;
  for (Sweep& sweep : plan.sweeps)
    for (Tile& second : sweep.tiles) {
      if (first) {
        // A sweep's kernels may read on the host what the one before has parked.
        const bool awaits_parking = &second == sweep.tiles.data() && second.plan.reads_on_host();
        for (Copy& store : first->stores)
          store.is_overlapped =
              !awaits_parking && can_pass(store, first->plan, second.plan, second.loads);
        for (Copy& load : second.loads)
          load.is_overlapped = can_pass(load, second.plan, first->plan, first->stores) &&
                               !(earlier && meets_stores(load, second.plan, *earlier));
      }
      earlier = std::exchange(first, &second);
    }
}

}  // namespace keel::core::tiling
