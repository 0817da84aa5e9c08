#include "plan/tiling/bands.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// The share of its traffic that misses the cache, when a step works among this many bytes.
double miss_rate(const DeviceRates& rates, double bytes) {
  return rates.cache_bytes > 0 ? std::clamp(bytes / rates.cache_bytes - 1, 0.0, 1.0) : 0;
}

}  // namespace

Bands::Bands(Dataflow& flow, const std::vector<Locality>& localities, const Residency& residency,
             Span sweep)
    : flow_(flow), localities_(localities), residency_(residency), sweep_(sweep) {
  for (size_t producer = flow.first_step; producer < sweep.end; ++producer)
    if (residency.is_result(producer, sweep)) results_.push_back(producer);
}

Extents Bands::grid_for(int64_t tiles) const {
  // The result that can be cut most finely sets the grid.
  const auto pieces = [&](size_t producer) {
    double count = 1;
    const BufferId buffer = flow_.producers[producer].buffer;
    for (const size_t axis : localities_[buffer].axes)
      count *= static_cast<double>(flow_.buffers[buffer].tileable.shape[axis]);
    return count;
  };
  const BufferId lead = flow_.producers[*std::ranges::max_element(results_, {}, pieces)].buffer;
  Extents grid;
  for (const size_t axis : localities_[lead].axes) {
    if (tiles == 1) break;
    grid.push_back(std::min(tiles, flow_.buffers[lead].tileable.shape[axis]));
    tiles = ceil_div(tiles, grid.back());
  }
  return grid;
}

// If a result has fewer bands than there are tiles, several tiles compute the same band, so that
// all tiles have the same steps.
Box Bands::band_of(BufferId buffer, const Extents& grid, const Point& tile) const {
  const Axes& axes = localities_[buffer].axes;
  Box band = whole(flow_.buffers[buffer].tileable.shape);
  for (size_t level = 0; level < std::min(grid.size(), axes.size()); ++level) {
    const int64_t size = band[axes[level]].end;
    const auto edge = [&](int64_t i) {
      return size / grid[level] * i + size % grid[level] * i / grid[level];
    };
    const int64_t begin = edge(tile[level]);
    band[axes[level]] = {begin, std::max(edge(tile[level] + 1), begin + 1)};
  }
  return band;
}

bool Bands::is_copied_out(BufferId buffer) const {
  return residency_.parks(buffer, sweep_) || residency_.delivers(buffer, sweep_);
}

TileFootprint Bands::windows(const Extents& grid, const Point& tile) const {
  struct Demand {
    Box box;
    size_t last_reader = 0;
  };
  const DeviceRates rates = flow_.backend.rates();
  TileFootprint result;
  std::vector<std::optional<Demand>> pending(sweep_.end);  // By producer.
  for (const size_t producer : results_) {
    const BufferId buffer = flow_.producers[producer].buffer;
    const Box& band = result.results[buffer] = band_of(buffer, grid, tile);
    pending[producer] = {flow_.in_producer(producer, band), sweep_.end - 1};
  }
  for (size_t position = sweep_.end; position-- > 0;) {
    std::optional<Demand>& demand = pending[position];
    if (!demand) continue;
    const Producer& producer = flow_.producers[position];
    const bool is_ready = residency_.is_ready(position, sweep_);
    const TileableShape& tileable =
        is_ready ? flow_.buffers[producer.buffer].tileable : producer.tileable;
    Box window = tileable.window_for(std::move(demand->box));
    if (const FlowBuffer& info = flow_.buffers[producer.buffer];
        residency_.is_kept(producer.buffer, sweep_)) {
      result.missed_bytes +=
          info.bytes_of(window) * miss_rate(rates, 2 * static_cast<double>(info.bytes));
    } else {
      Box box = flow_.in_buffer(position, window);
      const auto [found, is_new] =
          result.resident.try_emplace(producer.buffer, Box(), Span(), is_ready);
      TileFootprint::Resident& resident = found->second;
      if (is_new)
        resident.box = std::move(box);
      else
        include(resident.box, box);
      resident.use = is_ready ? Span{0, sweep_.end}
                              : Span{position, std::max(resident.use.end, demand->last_reader + 1)};
    }
    if (is_ready) continue;
    for (const auto& [source, box] : flow_.reads(position, window))
      if (pending[source])
        include(pending[source]->box, box);
      else
        pending[source] = {box, position};
    result.computed.push_back({position, std::move(window)});
  }
  std::ranges::reverse(result.computed);
  return result;
}

Estimate Bands::estimate(const TileFootprint& tile) const {
  const DeviceRates rates = flow_.backend.rates();
  const auto copying = [&](double bytes) {
    return rates.copy_seconds + bytes / rates.copied_bytes;
  };
  Estimate total{0, rates.copy_seconds + tile.missed_bytes / rates.uncached_bytes,
                 tile.computed.size()};
  std::vector<double> resident(sweep_.end + 1);
  for (const auto& [buffer, window] : tile.resident) {
    const double bytes = flow_.buffers[buffer].bytes_of(window.box);
    resident[window.use.begin] += bytes + kAlignment;
    resident[window.use.end] -= bytes + kAlignment;
    if (window.is_loaded) total.seconds += copying(bytes);
  }
  std::partial_sum(resident.begin(), resident.end(), resident.begin());
  for (const auto& [position, window] : tile.computed) {
    const Producer& producer = flow_.producers[position];
    const double share = producer.tileable.share_of(window);
    const auto& [seconds, launch_seconds, missing_seconds] = producer.cost;
    total.seconds +=
        launch_seconds + share * (seconds + miss_rate(rates, resident[position]) * missing_seconds);
    total.bytes = std::max(
        total.bytes, resident[position] + share * static_cast<double>(producer.workspace_bytes));
  }
  for (const auto& [buffer, band] : tile.results)
    if (is_copied_out(buffer)) total.seconds += copying(flow_.buffers[buffer].bytes_of(band));
  return total;
}

Estimate Bands::estimate(const Extents& grid) const {
  // Tiles differ where tensors are joined, padded or rolled along the cut: at the ends most of all.
  const int64_t tiles = element_count(grid);
  Estimate total;
  for (const auto& [halves, count] :
       {std::pair<int64_t, int64_t>{0, 1}, {2, std::min<int64_t>(tiles - 1, 1)}, {1, tiles - 2}}) {
    if (count <= 0) break;
    Point tile;
    for (const int64_t pieces : grid) tile.push_back((pieces - 1) * halves / 2);
    const Estimate own = estimate(windows(grid, tile));
    total.bytes = std::max(total.bytes, own.bytes);
    total.steps = std::max(total.steps, own.steps);
    total.seconds += own.seconds * static_cast<double>(count);
  }
  return total;
}

}  // namespace keel::core::tiling
