// How an implicit GEMM is divided among blocks, warps and pipeline stages, and roughly how fast
// that is. kernels/tiled_gemm.cu has a picture.
#pragma once

#include "backend/cuda/matrix/implicit_gemm.h"
#include "backend/cuda/matrix/tiled/math.h"

namespace keel::core::cuda::tiled {

// What the autotuner chooses, besides the number of splits of K.
struct GemmTile {
  int64_t m, n;
  int64_t warp_m, warp_n;
  int64_t row_bytes;  // Of K, in one stage.
  int64_t stages;
  int64_t warps_k = 1;  // Those that share one part of the tile: see kernels/sliced_k.cuh.

  bool operator==(const GemmTile&) const = default;
};

// How a TileLoader reads its operand.
struct LoaderConfig {
  int64_t axes = 0;    // That a filter slides along.
  int64_t access = 1;  // In elements.
  bool is_async = false;
  bool is_transposed = false;
};

struct GemmTiling {
  // One for each tile that suits the problem and the card. Unless `has_static_shape`, an operand is
  // loaded either in whole chunks or by single elements, with no width between, so that other sizes
  // of the layer are likely to use the same kernels.
  static std::vector<GemmTiling> all_for(const ImplicitGemm& gemm, const Math& math,
                                         bool has_static_shape);

  // Such as "mma_gemm_128x64x32_4warp_4stage".
  std::string name() const;
  int64_t threads() const {
    return tile.m / tile.warp_m * tile.n / tile.warp_n * tile.warps_k * 32;
  }
  // The rows of the output that a thread finishes.
  int64_t thread_rows() const;
  int64_t step_k() const { return tile.row_bytes / math.shared_bytes(); }
  int64_t shared_bytes() const;
  // An estimate, on the high side, of the registers that a thread needs in the main loop.
  int64_t registers() const;
  // Whether there are also registers for the loaders' pointers: see kernels/tile_loader.cuh.
  bool keeps_pointers() const;
  int64_t blocks_per_sm() const {
    return occupancy(*math.card, threads(), registers(), shared_bytes());
  }
  // In clocks.
  double estimate(const ImplicitGemm& gemm, int64_t splits, int sm_count) const;

  Math math;
  GemmTile tile;
  LoaderConfig a, b;
  int64_t thread_channels = 2;  // The consecutive output channels that a thread holds.
  int64_t vector_width = 1;     // How many of those the epilogue takes at once.
  int64_t m_tiles = 1;
  int64_t n_tiles = 1;
};

}  // namespace keel::core::cuda::tiled
