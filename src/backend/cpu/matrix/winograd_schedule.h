#pragma once

#include <optional>

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"

namespace keel::core::cpu {

// How a convolution is cut up for Winograd's method. A task has a block of tiles and some panels.
// It transforms the block's inputs, then takes a few panels at a time.
//
// Weights are transformed in every run: that costs less than fetching up to four times their bytes
// would, and one packing serves every size. Either all are done first and shared, or, where they
// would not stay in cache, each task does its own a chunk of channels at a time.
struct WinogradSchedule {
  static constexpr int64_t kMostBlockTiles = 27 * kTileRows;

  Product::Axis images;
  Product::Axis down;
  Product::Axis across;
  const WinogradTransforms* transforms = nullptr;
  int64_t points = 1;

  int64_t tiles_down = 1;
  int64_t tiles_across = 1;
  int64_t tiles = 1;
  int64_t panels = 1;

  int64_t block_tiles = 1;
  int64_t task_panels = 1;
  int64_t collected_panels = 1;  // Those whose sums are transformed together.
  bool shares_weights = false;
  bool prefetches = false;  // A block's outputs and the next one's inputs, while multiplying.
  int64_t chunk_channels = 1;
  int64_t panel_tasks = 1;
  int64_t tasks = 1;

  // In elements, as are the rest: from one tile's inputs to the next, then between two of the
  // points' matrices of each kind.
  int64_t padded_channels = 1;
  int64_t inputs_pitch = 0;
  int64_t weights_pitch = 0;
  int64_t sums_pitch = 0;
  int64_t shared_elements = 0;
  int64_t thread_elements = 0;  // Inputs, sums, and any weights.
  int64_t workspace_bytes = 0;
  double cost = 0;  // As direct_cost counts.

  // Empty unless the method applies, and is faster than the direct one.
  static std::optional<WinogradSchedule> of(const Product& product, const Machine& machine);

 private:
  void lay_out(const Product& product, const Machine& machine);
  double estimate(const Product& product, const Machine& machine) const;
};

}  // namespace keel::core::cpu
