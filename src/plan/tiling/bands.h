// The windows of one sweep, at concrete sizes. Its results are cut into bands, and each band's
// footprints are composed backwards to give every step its window.
#pragma once

#include <map>
#include <vector>

#include "plan/tiling/residency.h"

namespace keel::core::tiling {

// What one tile computes and holds.
struct TileFootprint {
  struct Resident {
    Box box;
    Span use;  // The producers from the first that writes it to the last that reads it.
    bool is_loaded = false;
  };

  std::vector<Read> computed;             // In the order of the steps.
  std::map<BufferId, Resident> resident;  // Of the buffers that are not kept.
  std::map<BufferId, Box> results;        // Its own bands, without their halos.
  double missed_bytes = 0;  // What it reads of kept buffers that misses the CPU's cache.
};

struct Estimate {
  double bytes = 0;  // Beside those that are kept.
  double seconds = 0;
  size_t steps = 0;  // Of a tile.
};

class Bands {
 public:
  Bands(Dataflow& flow, const std::vector<Locality>& localities, const Residency& residency,
        Span sweep);

  bool has_results() const { return !results_.empty(); }
  // Into how many pieces each of the results' local axes is cut, to give at least `tiles` tiles
  // where they are large enough.
  Extents grid_for(int64_t tiles) const;
  TileFootprint windows(const Extents& grid, const Point& tile) const;
  // From a few of the tiles.
  Estimate estimate(const Extents& grid) const;

 private:
  Box band_of(BufferId buffer, const Extents& grid, const Point& tile) const;
  bool is_copied_out(BufferId buffer) const;
  Estimate estimate(const TileFootprint& tile) const;

  Dataflow& flow_;
  const std::vector<Locality>& localities_;
  const Residency& residency_;
  Span sweep_;
  std::vector<size_t> results_;
};

}  // namespace keel::core::tiling
