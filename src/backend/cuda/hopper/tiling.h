// How a Product is cut up among blocks and their warps, and about how fast that is.
#pragma once

#include "backend/cuda/hopper/product.h"

namespace keel::core::cuda::hopper {

constexpr int64_t kCopierRegisters = 32;

// How a tile's pixels reach shared memory.
enum class Feed : uint8_t {
  Rows,           // They are the rows of a matrix.
  TapsOfWindows,  // Consecutive windows, once for each tap.
  Patches,        // Windows eight wide, with their halo, once for all taps.
};

struct Choice {
  Feed feed = Feed::Rows;
  int64_t teams = 1;    // That take turns: one finishes its tile while the other multiplies.
  int64_t groups = 1;   // Warpgroups in a team.
  int64_t blocks = 1;   // Of 64 rows, for each warpgroup.
  int64_t columns = 0;  // Of a tile.
  int64_t splits = 1;   // Blocks that share a tile's depth.
};

// The same list for every product.
const std::vector<Choice>& all_choices();

struct Tiling : Choice {
  // Empty if the choice does not suit the product.
  static std::optional<Tiling> of(const Product& product, const Choice& choice);

  int64_t rows() const { return groups * blocks * 64; }
  int64_t workers() const { return teams * groups; }
  int64_t sums() const { return blocks * columns / 2; }  // Of a thread.
  int64_t pixel_bytes() const { return patch_width * patch_height * fold * chunk_bytes; }
  int64_t pixel_slot_bytes() const;
  int64_t weight_slot_bytes() const { return slot_taps * columns * chunk_bytes; }
  int64_t shared_bytes() const;
  int64_t tiles() const { return row_tiles * column_tiles; }
  // What a worker takes from the copying warps, or 0 if it has enough.
  int64_t worker_registers() const;
  int64_t threads() const;
  int64_t grid(int processors) const;
  // Without the slots that a block would never fill.
  Tiling trimmed(int processors) const;
  double estimate(const Product& product, int processors) const;

  int64_t lanes = 2;
  int64_t chunk_bytes = 128;  // Of a pixel's channels, in one step.
  int64_t chunks = 1;
  int64_t steps = 1;
  int64_t taps = 1;  // Of a step.
  int64_t fold = 1;  // Pixels to a row of shared memory, so that a stride skips none.
  int64_t patch_width = 0;
  int64_t patch_height = 1;
  int64_t row_tiles = 1;
  int64_t column_tiles = 1;
  int64_t slot_taps = 1;
  int64_t pixel_slots = 0;
  int64_t weight_slots = 0;
  bool weights_stay = false;  // A block copies them once, for all its tiles.
};

}  // namespace keel::core::cuda::hopper
