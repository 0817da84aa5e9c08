#include "plan/tiling/estimator.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

constexpr int64_t kThinBands = 128;

// The share of its traffic that misses the cache, when a step works among this many bytes.
double miss_rate(const DeviceRates& rates, double bytes) {
  return rates.cache_bytes > 0 ? std::clamp(bytes / rates.cache_bytes - 1, 0.0, 1.0) : 0;
}

}  // namespace

double Estimate::seconds_with(const Cut& cut) const {
  const double in_turn = kernel_seconds + load_seconds + store_seconds;
  if (!cut.is_double_buffered) return in_turn;
  const double longest = std::max({kernel_seconds, load_seconds, store_seconds});
  return longest + (in_turn - longest) / static_cast<double>(cut.tiles);
}

Estimator::Estimator(Bands bands)
    : bands_(std::move(bands)), uses_(bands_.uses({}, {})), halos_(bands_.finest_grid().size()) {
  std::ranges::reverse(uses_);
  for (size_t i = 0; i < uses_.size(); ++i) {
    const BufferId buffer = bands_.flow.producers[uses_[i].producer].buffer;
    std::optional<size_t>& own = resident_of_.emplace_back();
    if (bands_.residency.is_kept(buffer, bands_.sweep)) continue;
    const bool is_loaded = uses_[i].is_ready;
    const bool is_shared = bands_.flow.buffers[buffer].producers.size() > 1;
    own =
        (is_shared ? std::ranges::find(residents_, buffer, &Resident::buffer) : residents_.end()) -
        residents_.begin();
    if (*own == residents_.size())
      residents_.push_back(
          {buffer, {is_loaded ? 0 : i, 0}, is_loaded, is_loaded || bands_.is_copied_out(buffer)});
    const auto after_readers =
        std::ranges::upper_bound(uses_, uses_[i].last_reader, {}, &Use::producer);
    size_t& end = residents_[*own].life.end;
    end = is_loaded ? uses_.size() : std::max<size_t>(end, after_readers - uses_.begin());
  }
}

const std::vector<double>& Estimator::halos(size_t level) {
  std::vector<double>& halos = halos_[level];
  if (!halos.empty()) return halos;
  const int64_t size = bands_.finest_grid()[level];
  Extents grid(level + 1, 1);
  Point middle(level + 1);
  grid[level] = std::min(size, kThinBands);
  middle[level] = grid[level] / 2;
  halos.resize(uses_.size());
  for (const Use& thin : bands_.uses(grid, middle)) {
    const auto same = std::ranges::lower_bound(uses_, thin.producer, {}, &Use::producer);
    if (same == uses_.end() || same->producer != thin.producer) continue;
    halos[same - uses_.begin()] = std::max(
        thin.window->share / same->window->share - 1 / static_cast<double>(grid[level]), 0.0);
  }
  return halos;
}

std::vector<double> Estimator::shares(const Extents& grid, bool of_largest) {
  std::vector<double> all(uses_.size());
  std::ranges::transform(uses_, all.begin(), [](const Use& use) { return use.window->share; });
  for (size_t level = 0; level < grid.size(); ++level) {
    if (grid[level] == 1) continue;
    const int64_t size = bands_.finest_grid()[level];
    const double band =
        of_largest ? static_cast<double>(ceil_div(size, grid[level])) / static_cast<double>(size)
                   : 1 / static_cast<double>(grid[level]);
    const std::vector<double>& own = halos(level);
    for (size_t i = 0; i < all.size(); ++i)
      if (band + own[i] < kNearlyWhole) all[i] *= band + own[i];
  }
  return all;
}

Estimate Estimator::estimate(const Cut& cut) {
  if (uses_.empty()) return {};
  const Dataflow& flow = bands_.flow;
  const DeviceRates& rates = flow.rates;
  const Extents grid = bands_.grid_for(cut);
  const auto tiles = static_cast<double>(element_count(grid));
  const std::vector<double> mean = shares(grid, false);
  const std::vector<double> largest = shares(grid, true);
  Estimate total{.kernel_seconds = tiles * rates.copy_seconds};

  std::vector<double> held(residents_.size());
  for (size_t i = 0; i < uses_.size(); ++i)
    if (const std::optional<size_t> own = resident_of_[i])
      held[*own] = std::max(held[*own], largest[i]);
  // The bytes in use at each step: in all, and of the bands that are copied.
  std::vector<double> resident(uses_.size() + 1);
  std::vector<double> copied(uses_.size() + 1);
  double all_copied = 0;
  for (size_t i = 0; i < residents_.size(); ++i) {
    const Resident& each = residents_[i];
    const double bytes =
        held[i] * static_cast<double>(flow.buffers[each.buffer].bytes) + kAlignment;
    const auto occupy = [&](std::vector<double>& changes) {
      changes[each.life.begin] += bytes;
      changes[each.life.end] -= bytes;
    };
    occupy(resident);
    if (!each.is_copied) continue;
    occupy(copied);
    all_copied += bytes;
    if (each.is_loaded)
      total.load_seconds += tiles * (rates.copy_seconds + bytes / rates.copied_bytes);
  }
  std::partial_sum(resident.begin(), resident.end(), resident.begin());
  std::partial_sum(copied.begin(), copied.end(), copied.begin());

  for (size_t i = 0; i < uses_.size(); ++i) {
    const Producer& producer = flow.producers[uses_[i].producer];
    const FlowBuffer& buffer = flow.buffers[producer.buffer];
    const auto whole_bytes = static_cast<double>(buffer.bytes);
    if (!resident_of_[i])
      total.kernel_seconds += tiles * mean[i] * producer.bytes * miss_rate(rates, 2 * whole_bytes) /
                              rates.uncached_bytes;
    if (uses_[i].is_ready) continue;
    ++total.steps;
    const auto& [seconds, launch_seconds, missing_seconds] = producer.cost;
    total.kernel_seconds +=
        tiles *
        (launch_seconds + mean[i] * (seconds + miss_rate(rates, resident[i]) * missing_seconds));
    const double bytes = resident[i] + largest[i] * static_cast<double>(producer.workspace_bytes);
    total.bytes = std::max(total.bytes, bytes);
    total.double_buffered_bytes =
        std::max(total.double_buffered_bytes, bytes - copied[i] + 2 * all_copied);
  }
  for (const size_t result : bands_.results())
    if (const Producer& producer = flow.producers[result]; bands_.is_copied_out(producer.buffer))
      total.store_seconds += tiles * rates.copy_seconds + producer.bytes / rates.copied_bytes;
  return total;
}

}  // namespace keel::core::tiling
