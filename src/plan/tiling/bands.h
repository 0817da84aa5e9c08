// The windows of one sweep, at concrete sizes. Its results are cut into bands, and each band's
// footprints are composed backwards to give every step its window.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "plan/tiling/residency.h"

namespace keel::core::tiling {

// How a sweep is cut into tiles.
struct Cut {
  int64_t tiles = 1;
  bool is_square = false;  // Whether an image is cut both ways, and not first into single rows.
  // Whether each band that is copied has two places, so that copies overlap the neighbours'
  // kernels.
  bool is_double_buffered = false;
};

// What one tile needs of one producer's result.
struct Use {
  size_t producer = 0;
  Window* window = nullptr;
  size_t last_reader = 0;
  bool is_ready = false;  // Otherwise the tile computes it.
};

// What one tile computes and holds. Its boxes may wrap, but for those of its results.
struct TileFootprint {
  struct Resident {
    Box box;
    bool is_loaded = false;
  };

  std::map<size_t, Box> computed;         // By producer.
  std::map<BufferId, Resident> resident;  // Of the buffers that are not kept.
  std::map<BufferId, Box> results;        // Its own bands, without their halos.
  std::set<BufferId> sampled_on_host;
};

class Bands {
 public:
  Bands(Dataflow& its_flow, const std::vector<Locality>& localities, const Residency& its_residency,
        Span its_sweep);

  const std::vector<size_t>& results() const { return results_; }
  // The local axes of the result that can be cut most finely. A grid has a level for each.
  const Extents& finest_grid() const { return finest_grid_; }
  // At least the cut's tiles, where the results are large enough.
  Extents grid_for(const Cut& cut) const;
  // From the last producer to the first.
  std::vector<Use> uses(const Extents& grid, const Point& tile) const;
  TileFootprint footprint(const Extents& grid, const Point& tile) const;
  // Whether the buffer's bands are copied to the host.
  bool is_copied_out(BufferId buffer) const;

  Dataflow& flow;
  const Residency& residency;
  const Span sweep;

 private:
  Box band_of(BufferId buffer, const Extents& grid, const Point& tile) const;
  bool is_on_host(const Read& read) const;

  const std::vector<Locality>& localities_;
  std::vector<size_t> results_;
  Extents finest_grid_;
};

}  // namespace keel::core::tiling
