#include "plan/tiling/tiler.h"

#include <cmath>

#include "plan/tiling/assembly.h"
#include "plan/tiling/overlap.h"

namespace keel::core {
namespace tiling {
namespace {

constexpr int kMostAttempts = 8;
// How closely the smallest estimate is sought.
constexpr double kCloseEnough = 1.02;

// Tiles that are only for speed must be found quickly.
constexpr size_t kEndsForBudget = 40;
constexpr size_t kEndsForCache = 12;

class Tiler {
 public:
  Tiler(const Schedule& schedule, const Bindings& bindings, const Backend& backend, Ports ports,
        size_t ends)
      : flow_(schedule, bindings, backend, ports),
        localities_(find_localities(flow_)),
        search_(flow_, localities_, ends) {}

  std::optional<RunPlan> for_cache(int64_t bytes) {
    const std::optional<Tiling> choice = search_.for_cache(static_cast<double>(bytes));
    if (!choice) return std::nullopt;
    RunPlan plan = assemble(flow_, localities_, *choice);
    return plan.arena_bytes <= bytes ? std::optional(std::move(plan)) : std::nullopt;
  }

  std::optional<RunPlan> within_or_smallest(int64_t bytes, int64_t untiled_bytes) {
    std::optional<RunPlan> plan = within(bytes);
    return plan ? std::move(plan) : smallest(untiled_bytes);
  }

 private:
  // An estimate misses gaps between buffers, so a plan that turns out too large is sought again.
  std::optional<RunPlan> within(int64_t bytes) {
    auto target = static_cast<double>(bytes);
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      const std::optional<Tiling> choice = search_.within(target);
      if (!choice) break;
      RunPlan plan = assemble(flow_, localities_, *choice);
      if (plan.arena_bytes <= bytes) return plan;
      const double excess = static_cast<double>(plan.arena_bytes) / static_cast<double>(bytes);
      target = choice->bytes / std::clamp(excess, kCloseEnough, 1.25);
    }
    return std::nullopt;
  }

  // Does not depend on any budget, so what it reports can be asked for.
  std::optional<RunPlan> smallest(int64_t untiled_bytes) {
    double too_few = kAlignment;
    std::optional<Tiling> least = search_.within(static_cast<double>(untiled_bytes - 1));
    if (!least) return std::nullopt;
    while (least->bytes > too_few * kCloseEnough) {
      const double middle = std::max(std::sqrt(too_few * least->bytes), least->bytes / 4);
      if (std::optional<Tiling> choice = search_.within(middle))
        least = std::move(choice);
      else
        too_few = middle;
    }
    RunPlan plan = assemble(flow_, localities_, *least);
    while (std::optional<RunPlan> smaller = within(std::min(plan.arena_bytes, untiled_bytes) - 1))
      plan = *std::move(smaller);
    if (plan.arena_bytes >= untiled_bytes) return std::nullopt;
    return plan;
  }

  Dataflow flow_;
  std::vector<Locality> localities_;
  Search search_;
};

}  // namespace
}  // namespace tiling

RunPlan plan_tiled(const Schedule& schedule, RunPlan untiled, const Backend& backend, Ports ports,
                   int64_t bytes) {
  const bool fits = untiled.arena_bytes <= bytes;
  const double cache = backend.rates().cache_bytes;
  const bool outgrows_cache = cache > 0 && static_cast<double>(untiled.arena_bytes) > 2 * cache;
  if (untiled.is_idle() || schedule.program.counts || (fits && !outgrows_cache)) return untiled;
  const auto tiler = [&](size_t ends) {
    return tiling::Tiler(schedule, untiled.bindings, backend, ports, ends);
  };
  // This one does not depend on the budget, so a budget that it fits changes nothing.
  std::optional<RunPlan> plan;
  if (outgrows_cache) plan = tiler(tiling::kEndsForCache).for_cache(untiled.arena_bytes);
  if (!fits && (!plan || plan->arena_bytes > bytes)) {
    auto other = tiler(tiling::kEndsForBudget).within_or_smallest(bytes, untiled.arena_bytes);
    if (other && (!plan || other->arena_bytes < plan->arena_bytes)) plan = std::move(other);
  }
  os::release_free_heap();
  if (!plan || plan->sweeps.empty()) return untiled;
  plan->untiled_bytes = untiled.arena_bytes;
  if (plan->arena_bytes > bytes) return *std::move(plan);
  if (backend.is_discrete()) tiling::overlap_copies(*plan);
  tiling::add_nests(*plan, schedule, backend);
  return *std::move(plan);
}

RunPlan plan_within(const Schedule& schedule, const Bindings& bindings, const Backend& backend,
                    Ports ports, int64_t bytes) {
  return plan_tiled(schedule, plan_whole(schedule, bindings, backend, ports), backend, ports,
                    bytes);
}

}  // namespace keel::core
