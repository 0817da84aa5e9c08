// The memory and time of one sweep, for any grid.
//
// Along each level of a grid, a window is taken to be a band's share of its tensor, and a halo that
// is the same for any band. So one thin tile for each level measures all grids.
#pragma once

#include <vector>

#include "plan/tiling/bands.h"

namespace keel::core::tiling {

struct Estimate {
  double bytes = 0;  // Beside those that are kept, as is the next.
  double double_buffered_bytes = 0;
  double kernel_seconds = 0;
  double load_seconds = 0;
  double store_seconds = 0;
  size_t steps = 0;  // Of a tile.

  double bytes_with(const Cut& cut) const {
    return cut.is_double_buffered ? double_buffered_bytes : bytes;
  }
  double seconds_with(const Cut& cut) const;
};

class Estimator {
 public:
  explicit Estimator(Bands bands);

  Estimate estimate(const Cut& cut);

 private:
  // A buffer that holds a window. Its life is counted in `uses_`.
  struct Resident {
    BufferId buffer = 0;
    Span life;
    bool is_loaded = false;
    bool is_copied = false;  // In either direction.
  };

  const std::vector<double>& halos(size_t level);
  // Of each use: the share of its tensor in a mean tile, or in the largest.
  std::vector<double> shares(const Extents& grid, bool of_largest);

  Bands bands_;
  std::vector<Use> uses_;  // Of a single tile, in the order of the run.
  std::vector<Resident> residents_;
  std::vector<std::optional<size_t>> resident_of_;  // By use. Empty where the buffer is kept.
  std::vector<std::vector<double>> halos_;          // By level, and then by use.
};

}  // namespace keel::core::tiling
