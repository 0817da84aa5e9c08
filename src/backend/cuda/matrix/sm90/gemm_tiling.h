// How an implicit GEMM is divided among blocks, warpgroups and pipeline stages, and roughly how
// fast that is. kernels/sm90_gemm.cu has a picture.
#pragma once

#include "backend/cuda/driver/card.h"
#include "backend/cuda/kernels/sm90_params.h"
#include "backend/cuda/matrix/implicit_gemm.h"

namespace keel::core::cuda::sm90 {

using kernels::ALoader;

// What the autotuner chooses. The rest of a tiling follows from this and from the problem.
struct GemmTile {
  ALoader loader = ALoader::Matrix;
  int64_t consumers = 1;   // Two play ping-pong: each has a tile, and their main loops alternate.
  int64_t warpgroups = 1;  // In a consumer.
  int64_t subtiles = 1;    // Of 64 rows, for each warpgroup.
  int64_t tile_n = 0;
  int64_t split_k = 1;     // The blocks of a cluster, which share one tile's K.
  bool is_staged = false;  // The output and the residual go through shared memory, by TMA.

  int64_t tile_m() const { return warpgroups * subtiles * kernels::kWgmmaM; }
  int64_t consumer_warpgroups() const { return consumers * warpgroups; }
  int64_t accumulators() const { return subtiles * tile_n / 2; }  // Of a thread.
  int64_t blocks_per_sm() const { return consumer_warpgroups() == 1 ? 2 : 1; }
  // Such as "sm90_gemm_im2col_128x64_1wg_pingpong".
  std::string name() const;
};

const std::vector<GemmTile>& all_gemm_tiles();

struct GemmTiling : GemmTile {
  // Empty if the tile does not suit the problem or the card. The card must outlive the result.
  static std::optional<GemmTiling> of(const ImplicitGemm& gemm, const GemmTile& tile,
                                      const Card& card);

  int64_t tiles() const { return m_tiles * n_tiles; }
  // What one k-step loads of A, and of B for each tap.
  int64_t a_bytes() const { return box_width * box_height * pixels_per_row * chunk_bytes; }
  int64_t b_tap_bytes() const { return tile_n * chunk_bytes; }
  int64_t a_stage_bytes() const;
  int64_t b_stage_bytes() const { return stage_taps * b_tap_bytes(); }
  int64_t out_stage_bytes() const { return tile_m() * out_row_bytes; }
  // The widest of the TMA's swizzles that divides a row of a staged tile, or else 0.
  int64_t out_panel_bytes() const;
  int64_t partial_sum_bytes() const;
  int64_t shared_bytes() const;
  // The registers per thread that consumers grow to, at the producers' expense, or 0 if an even
  // share is enough.
  int64_t consumer_registers() const;
  // What a consumer thread has left in the main loop, for the epilogue's operands.
  int64_t spare_registers() const;
  int64_t threads() const;
  int64_t grid(int sm_count) const;
  // Without the stages that a block would never fill.
  GemmTiling trimmed(int sm_count) const;
  // In clocks.
  double estimate(const ImplicitGemm& gemm, int sm_count) const;

  const Card* card = nullptr;
  int64_t vector_width = 2;   // The neighbouring output channels that the epilogue takes at once.
  int64_t chunk_bytes = 128;  // Of a pixel's input channels, in one k-step.
  int64_t k_chunks = 1;
  int64_t k_steps = 1;
  int64_t step_taps = 1;  // The filter taps of one k-step.
  // wgmma reads consecutive rows of shared memory. With a horizontal stride, each row holds that
  // many pixels, so that consecutive rows are still consecutive windows.
  int64_t pixels_per_row = 1;
  int64_t box_width = 0;  // Of what one TMA load brings of A, in such rows.
  int64_t box_height = 1;
  int64_t stage_rows = 0;  // More than the box has, if the whole output is smaller than a tile.
  int64_t m_tiles = 1;
  int64_t n_tiles = 1;
  int64_t stage_taps = 1;  // The filter taps in one stage of B.
  int64_t a_stages = 0;
  int64_t b_stages = 0;
  int64_t out_stages = 0;      // Of each consumer.
  int64_t out_row_bytes = 0;   // Of a tile.
  bool skips_taps = false;     // As ImplicitGemm::skips_taps.
  bool b_is_resident = false;  // A block loads B once, for all its tiles.
};

}  // namespace keel::core::cuda::sm90
