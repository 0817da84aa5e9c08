#include "plan/tiling/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// A run that would be slower than this is refused: halos grow without limit as bands thin.
constexpr double kMostSlowdown = 12;
constexpr std::array<int64_t, 24> kTileCounts{1,  2,   3,   4,   5,   6,   8,   10,
                                              12, 16,  20,  24,  32,  40,  48,  64,
                                              96, 128, 192, 256, 384, 512, 768, 1024};
// A prepared kernel takes about 2 KiB outside the budget, so a sweep has only so many.
constexpr double kFreeLaunches = 2048;
constexpr double kBudgetBytesALaunch = 32 << 10;
// These bound the time that the search takes.
constexpr size_t kMostCutsSpanned = 24;
constexpr size_t kMostThresholds = 5;
constexpr double kGoodEnough = 1.05;  // The search stops at a tiling with this slowdown.
constexpr double kWorthParking = 1.25;
constexpr double kWorthCaching = 1.15;  // The least speed-up for which to tile for the cache.

// Where a sweep may end: where least is live in each stretch of steps, and after a tensor that can
// be made in bands but is read whole.
std::vector<size_t> find_cuts(const Dataflow& flow, const std::vector<Locality>& localities,
                              size_t count) {
  const size_t end = flow.producers.size();
  std::set<size_t> cuts{flow.first_step, end};
  std::vector<double> live(end + 1);
  for (size_t position = flow.first_step; position < end; ++position) {
    const Producer& producer = flow.producers[position];
    const Locality& locality = localities[producer.buffer];
    if (locality.is_read_anywhere && !locality.axes.empty()) cuts.insert(position + 1);
    if (producer.readers.empty()) continue;
    const double bytes = flow.buffers[producer.buffer].bytes_of(whole(producer.tileable.shape));
    live[position + 1] += bytes;
    live[producer.readers.back() + 1] -= bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const size_t stretch = (end - flow.first_step) / count + 1;
  for (size_t first = flow.first_step + 1; first < end; first += stretch)
    cuts.insert(std::min_element(&live[first], &live[std::min(first + stretch, end)]) -
                live.data());
  return {cuts.begin(), cuts.end()};
}

}  // namespace

Search::Search(Dataflow& flow, const std::vector<Locality>& localities, size_t cuts)
    : flow_(flow), localities_(localities), cuts_(find_cuts(flow, localities, cuts)) {
  const DeviceRates rates = flow.backend.rates();
  untiled_seconds_ = rates.copy_seconds;
  for (const Producer& producer : flow.producers)
    untiled_seconds_ += producer.cost.seconds + producer.cost.launch_seconds;
  for (BufferId id = 0; flow.ports == Ports::Inside && id < flow.buffers.size(); ++id) {
    const FlowBuffer& buffer = flow.buffers[id];
    const double copying =
        rates.copy_seconds + static_cast<double>(buffer.bytes) / rates.copied_bytes;
    if (buffer.input || !buffer.outputs.empty()) untiled_seconds_ += copying;
    if (buffer.input && localities[id].is_read_anywhere) port_seconds_ += copying;
  }
}

std::vector<Policy> Search::policies_for(double bytes) const {
  std::set<int64_t, std::greater<>> sizes{0};
  for (const FlowBuffer& buffer : flow_.buffers)
    if (!buffer.input && static_cast<double>(buffer.bytes) < bytes) sizes.insert(buffer.bytes);
  std::vector<Policy> policies;
  for (const int64_t size : sizes)
    if (policies.empty() || size <= policies.back().largest_kept / 3 * 2)
      policies.push_back({size, false});
  policies.resize(std::min(policies.size(), kMostThresholds));
  if (flow_.backend.is_discrete())
    for (size_t i = 0, count = policies.size(); i < count; i += 2)
      policies.push_back({policies[i].largest_kept, true});
  return policies;
}

Search::Option Search::fewest_tiles(Table& table, Span sweep, double bytes, double launches) {
  std::optional<Bands> bands;
  const auto option = [&](int64_t tiles) {
    const auto [known, is_new] = table.options.try_emplace({sweep.begin, sweep.end, tiles});
    if (!is_new) return known->second;
    if (!bands) bands.emplace(flow_, localities_, table.residency, sweep);
    if (bands->has_results()) known->second = {tiles, bands->estimate(bands->grid_for(tiles))};
    return known->second;
  };
  const auto is_too_large = [&](int64_t tiles) { return option(tiles).estimate.bytes > bytes; };
  if (!is_too_large(1)) return option(1);
  const auto steps = static_cast<double>(option(1).estimate.steps);
  size_t too_few = 0;
  size_t enough = kTileCounts.size() - 1;
  while (enough > 0 && static_cast<double>(kTileCounts[enough]) * steps > launches) --enough;
  if (is_too_large(kTileCounts[enough])) return option(kTileCounts[enough]);
  while (enough - too_few > 1) {
    const size_t middle = std::midpoint(too_few, enough);
    (is_too_large(kTileCounts[middle]) ? too_few : enough) = middle;
  }
  return option(kTileCounts[enough]);
}

Search::Option Search::fastest_tiles(Table& table, Span sweep, double bytes, double launches) {
  const Option fewest = fewest_tiles(table, sweep, bytes, launches);
  const double cache = flow_.backend.rates().cache_bytes;
  if (cache == 0 || cache >= bytes || fewest.estimate.bytes <= cache) return fewest;
  const Option cached = fewest_tiles(table, sweep, cache, launches);
  const bool is_better =
      cached.estimate.bytes <= bytes && cached.estimate.seconds < fewest.estimate.seconds;
  return is_better ? cached : fewest;
}

Search::Table& Search::table_of(const Policy& policy) {
  if (!tables_.contains(policy)) tables_.emplace(policy, Table{{flow_, localities_, policy}});
  return tables_.at(policy);
}

std::optional<Tiling> Search::within(double bytes, const Policy& policy, double most_seconds) {
  Table& table = table_of(policy);
  const double launches = std::max(kFreeLaunches, bytes / kBudgetBytesALaunch);

  // The fastest way to each cut.
  struct Way {
    double seconds = HUGE_VAL;
    double bytes = 0;
    size_t from = 0;
    int64_t tiles = 1;
  };
  std::vector<Way> ways(cuts_.size());
  ways.front().seconds = port_seconds_;
  for (size_t to = 1; to < cuts_.size(); ++to)
    for (size_t spanned = 1; spanned <= std::min(to, kMostCutsSpanned); ++spanned) {
      const size_t from = to - spanned;
      if (ways[from].seconds >= std::min(most_seconds, ways[to].seconds)) continue;
      check_cancelled();
      const Span sweep{cuts_[from], cuts_[to]};
      const auto kept = static_cast<double>(table.residency.kept_bytes(sweep) + kAlignment);
      if (kept > bytes) continue;
      const auto [tiles, estimate] = fastest_tiles(table, sweep, bytes - kept, launches);
      // Halos only grow as a sweep starts earlier.
      if (estimate.bytes > bytes) break;
      const double seconds = ways[from].seconds + estimate.seconds;
      if (kept + estimate.bytes <= bytes && seconds < std::min(most_seconds, ways[to].seconds))
        ways[to] = {seconds, std::max(ways[from].bytes, kept + estimate.bytes), from, tiles};
    }
  if (ways.back().seconds >= most_seconds) return std::nullopt;

  Tiling choice{policy, {}, ways.back().bytes, ways.back().seconds / untiled_seconds_};
  for (size_t to = cuts_.size() - 1; to > 0; to = ways[to].from)
    choice.sweeps.push_back({{cuts_[ways[to].from], cuts_[to]}, ways[to].tiles});
  std::ranges::reverse(choice.sweeps);
  return choice;
}

std::optional<Tiling> Search::within(double bytes) {
  std::optional<Tiling> best;
  for (const Policy& policy : policies_for(bytes)) {
    if (best && best->slowdown < (policy.parks ? kWorthParking : kGoodEnough)) break;
    const double most_seconds = (best ? best->slowdown : kMostSlowdown) * untiled_seconds_;
    if (std::optional<Tiling> choice = within(bytes, policy, most_seconds))
      best = std::move(choice);
  }
  return best;
}

std::optional<Tiling> Search::for_cache(double bytes) {
  const Policy keeps_all{std::numeric_limits<int64_t>::max()};
  const Span all{flow_.first_step, flow_.producers.size()};
  const double untiled = fewest_tiles(table_of(keeps_all), all, HUGE_VAL, 0).estimate.seconds;
  std::optional<Tiling> choice = within(bytes, keeps_all, untiled / kWorthCaching);
  if (choice) choice->slowdown = 1;
  return choice;
}

}  // namespace keel::core::tiling
