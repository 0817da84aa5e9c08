#include "plan/tiling/bands.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {

Bands::Bands(Dataflow& its_flow, const std::vector<Locality>& localities,
             const Residency& its_residency, Span its_sweep)
    : flow(its_flow), residency(its_residency), sweep(its_sweep), localities_(localities) {
  for (size_t producer = residency.first_result(sweep); producer < sweep.end; ++producer) {
    if (!residency.is_result(producer, sweep)) continue;
    results_.push_back(producer);
    const BufferId buffer = flow.producers[producer].buffer;
    Extents grid;
    for (const size_t axis : localities[buffer].axes)
      grid.push_back(flow.buffers[buffer].tileable.shape[axis]);
    if (element_count(grid) > element_count(finest_grid_)) finest_grid_ = std::move(grid);
  }
}

Extents Bands::grid_for(const Cut& cut) const {
  Extents grid;
  for (int64_t tiles = cut.tiles; tiles > 1 && grid.size() < finest_grid_.size();
       tiles = ceil_div(tiles, grid.back())) {
    const int64_t size = finest_grid_[grid.size()];
    int64_t count = tiles;
    if (cut.is_square && grid.size() + 2 == finest_grid_.size()) {
      const double aspect = static_cast<double>(size) / static_cast<double>(finest_grid_.back());
      count = std::clamp<int64_t>(std::llround(std::sqrt(static_cast<double>(tiles) * aspect)), 1,
                                  tiles);
    }
    grid.push_back(std::min(count, size));
  }
  return grid;
}

// If a result has fewer bands than there are tiles, several tiles compute the same band, so that
// all tiles have the same steps.
Box Bands::band_of(BufferId buffer, const Extents& grid, const Point& tile) const {
  const Axes& axes = localities_[buffer].axes;
  Box band = whole(flow.buffers[buffer].tileable.shape);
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
  return residency.parks(buffer, sweep) || residency.delivers(buffer, sweep);
}

bool Bands::is_on_host(const Read& read) const {
  return read.is_sampled && residency.is_sampled_on_host(flow.producers[read.producer].buffer) &&
         residency.is_ready(read.producer, sweep);
}

std::vector<Use> Bands::uses(const Extents& grid, const Point& tile) const {
  std::vector<Use> pending;  // Ascending. There are seldom more than a few.
  const auto demand = [&](size_t producer, Window* window, size_t reader) {
    const auto place = std::ranges::lower_bound(pending, producer, {}, &Use::producer);
    if (place != pending.end() && place->producer == producer)
      place->window = flow.hull(producer, place->window, window);
    else
      pending.insert(place, {producer, window, reader, residency.is_ready(producer, sweep)});
  };
  for (const size_t producer : results_) {
    const Box band = band_of(flow.producers[producer].buffer, grid, tile);
    demand(producer, flow.window(producer, flow.in_producer(producer, band)), sweep.end - 1);
  }
  std::vector<Use> all;
  while (!pending.empty()) {
    Use& use = all.emplace_back(pending.back());
    pending.pop_back();
    if (use.is_ready) continue;
    use.window = flow.computed(use.producer, use.window);
    for (const Read& read : flow.reads(use.producer, use.window))
      if (!is_on_host(read))
        demand(read.producer, read.window, use.producer);
      else if (read.nearby && flow.backend.is_discrete())  // It reads the host's memory slowly.
        demand(read.producer, read.nearby, use.producer);
  }
  return all;
}

TileFootprint Bands::footprint(const Extents& grid, const Point& tile) const {
  TileFootprint result;
  for (const size_t producer : results_) {
    const BufferId buffer = flow.producers[producer].buffer;
    result.results[buffer] = band_of(buffer, grid, tile);
  }
  for (const Use& use : uses(grid, tile)) {
    if (const BufferId buffer = flow.producers[use.producer].buffer;
        !residency.is_kept(buffer, sweep)) {
      const Box box = flow.in_buffer(use.producer, use.window->box);
      Box& resident = result.resident.try_emplace(buffer, box, use.is_ready).first->second.box;
      include_cyclically(resident, box, flow.buffers[buffer].tileable.shape);
    }
    if (use.is_ready) continue;
    result.computed[use.producer] = use.window->box;
    for (const Read& read : flow.reads(use.producer, use.window))
      if (is_on_host(read)) result.sampled_on_host.insert(flow.producers[read.producer].buffer);
  }
  return result;
}

}  // namespace keel::core::tiling
