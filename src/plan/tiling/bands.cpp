#include "plan/tiling/bands.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// The share of its traffic that misses the cache, when a step works among this many bytes.
double miss_rate(const Pace& pace, double bytes) {
  return pace.cache_bytes > 0 ? std::clamp(bytes / pace.cache_bytes - 1, 0.0, 1.0) : 0;
}

}  // namespace

Bands::Bands(Dataflow& flow, const std::vector<Locality>& localities, const Homes& homes,
             Span sweep)
    : flow_(flow), localities_(localities), homes_(homes), sweep_(sweep) {
  for (size_t part = flow.first_step; part < sweep.end; ++part)
    if (homes.is_result(part, sweep)) results_.push_back(part);
}

Extents Bands::grid_for(int64_t tiles) const {
  // The result that can be cut most finely sets the grid.
  const auto pieces = [&](size_t part) {
    double count = 1;
    const BufferId buffer = flow_.parts[part].buffer;
    for (const size_t axis : localities_[buffer].axes)
      count *= static_cast<double>(flow_.stores[buffer].grain.shape[axis]);
    return count;
  };
  const BufferId lead = flow_.parts[*std::ranges::max_element(results_, {}, pieces)].buffer;
  Extents grid;
  for (const size_t axis : localities_[lead].axes) {
    if (tiles == 1) break;
    grid.push_back(std::min(tiles, flow_.stores[lead].grain.shape[axis]));
    tiles = ceil_div(tiles, grid.back());
  }
  return grid;
}

// A result that is too small to go round is computed again, so all tiles are much alike.
Box Bands::band_of(BufferId buffer, const Extents& grid, const Point& tile) const {
  const Axes& axes = localities_[buffer].axes;
  Box band = whole(flow_.stores[buffer].grain.shape);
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
  return homes_.parks(buffer, sweep_) || homes_.delivers(buffer, sweep_);
}

Windows Bands::windows(const Extents& grid, const Point& tile) const {
  struct Demand {
    Box box;
    size_t last_reader = 0;
  };
  const Pace pace = flow_.backend.pace();
  Windows result;
  std::vector<std::optional<Demand>> pending(sweep_.end);  // By part.
  for (const size_t part : results_) {
    const BufferId buffer = flow_.parts[part].buffer;
    const Box& band = result.results[buffer] = band_of(buffer, grid, tile);
    pending[part] = {flow_.in_part(part, band), sweep_.end - 1};
  }
  for (size_t position = sweep_.end; position-- > 0;) {
    std::optional<Demand>& demand = pending[position];
    if (!demand) continue;
    const Part& part = flow_.parts[position];
    const bool is_ready = homes_.is_ready(position, sweep_);
    const Grain& grain = is_ready ? flow_.stores[part.buffer].grain : part.grain;
    Box window = grain.window_for(std::move(demand->box));
    if (const Store& store = flow_.stores[part.buffer]; homes_.is_kept(part.buffer, sweep_)) {
      result.missed_bytes +=
          store.bytes_of(window) * miss_rate(pace, 2 * static_cast<double>(store.bytes));
    } else {
      Box box = flow_.in_store(position, window);
      const auto [found, is_new] = result.held.try_emplace(part.buffer, Box(), Span(), is_ready);
      Windows::Held& held = found->second;
      if (is_new)
        held.box = std::move(box);
      else
        include(held.box, box);
      held.use = is_ready ? Span{0, sweep_.end}
                          : Span{position, std::max(held.use.end, demand->last_reader + 1)};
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

Estimate Bands::estimate(const Windows& tile) const {
  const Pace pace = flow_.backend.pace();
  const auto copying = [&](double bytes) { return pace.copy_seconds + bytes / pace.copied_bytes; };
  Estimate total{0, pace.copy_seconds + tile.missed_bytes / pace.uncached_bytes,
                 tile.computed.size()};
  std::vector<double> held(sweep_.end + 1);
  for (const auto& [buffer, window] : tile.held) {
    const double bytes = flow_.stores[buffer].bytes_of(window.box);
    held[window.use.begin] += bytes + kAlignment;
    held[window.use.end] -= bytes + kAlignment;
    if (window.is_loaded) total.seconds += copying(bytes);
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  for (const auto& [position, window] : tile.computed) {
    const Part& part = flow_.parts[position];
    const double share = part.grain.share_of(window);
    const auto& [seconds, launch_seconds, missing_seconds] = part.effort;
    total.seconds +=
        launch_seconds + share * (seconds + miss_rate(pace, held[position]) * missing_seconds);
    total.bytes =
        std::max(total.bytes, held[position] + share * static_cast<double>(part.workspace_bytes));
  }
  for (const auto& [buffer, band] : tile.results)
    if (is_copied_out(buffer)) total.seconds += copying(flow_.stores[buffer].bytes_of(band));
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
