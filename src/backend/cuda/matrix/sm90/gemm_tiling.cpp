#include "backend/cuda/matrix/sm90/gemm_tiling.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/matrix/sm90/tma.h"
#include "base/checked.h"

namespace keel::core::cuda::sm90 {
namespace {

using kernels::kWarpgroupThreads;

constexpr int64_t kLargestTmaBox = 256;
constexpr int64_t kMostAStages = 16;
constexpr int64_t kMostBStages = 48;
constexpr int64_t kMostUnrolledTaps = 25;

// A block that takes no more than this leaves room on its SM for a second one, or for a block of
// the next kernel. The system reserves 1 KiB for each.
int64_t half_of_shared_memory(const Card& card) { return card.shared_bytes_per_block / 2 - 1024; }

// A launch divides the SM's registers evenly among its warps, in multiples of eight per thread. The
// producers of all its blocks count as one warpgroup.
int64_t even_registers(const GemmTiling& tiling) {
  const int64_t warpgroups = tiling.consumer_warpgroups() * tiling.blocks_per_sm() + 1;
  return tiling.card->registers_per_sm / kWarpgroupThreads / warpgroups / 8 * 8;
}

// In clocks, for one k-step's barriers and branches. Another warpgroup's wgmmas can hide them.
constexpr int64_t kStepOverhead = 100;

// In bytes. The TMA takes as long for a narrow row as for one of 64.
int64_t tma_cost(int64_t row_bytes) { return std::max<int64_t>(row_bytes, 64); }

int64_t wgmma_clocks(const GemmTile& tile) {
  return std::max(tile.tile_n / 2, 16 + tile.tile_n / 4);
}

// A wider chunk pads the channels more, and takes fewer k-steps.
int64_t chunk_bytes_for(const ImplicitGemm& gemm, const GemmTile& tile) {
  const int64_t taps = tile.loader == ALoader::Halo ? gemm.taps() : 1;
  const auto clocks = [&](int64_t bytes) {
    const int64_t loading = (tile.tile_m() + taps * tile.tile_n) * tma_cost(bytes) / 64;
    const int64_t multiplying =
        taps * tile.warpgroups * tile.subtiles * bytes / 32 * wgmma_clocks(tile);
    return ceil_div(gemm.channel_bytes(), bytes) * (std::max(loading, multiplying) + kStepOverhead);
  };
  return std::ranges::min({128, 64, 32}, {}, clocks);
}

// Aims for 16-byte stores, but the scales and biases of 16 channels would take too many registers.
// A tile holds whole groups of four vectors.
int64_t vector_width_for(const ImplicitGemm& gemm, int64_t tile_n) {
  int64_t width =
      std::clamp<int64_t>(16 / gemm.out_bytes, 2, std::min<int64_t>(gemm.widest_vector, 8));
  while (width > 2 && tile_n % (4 * width) != 0) width /= 2;
  return width;
}

// tile_in_patches, tile_in_rows and allocate_stages each fill in part of a tiling, and return false
// if it cannot work.
bool tile_in_patches(GemmTiling& tiling, const ImplicitGemm& gemm) {
  if (gemm.input_is_matrix() && gemm.output_is_matrix()) return false;
  const ImplicitGemm::Axis& width = gemm.width;
  const int64_t lines = tiling.tile_m() / 8;
  tiling.pixels_per_row = width.stride;
  tiling.step_taps = gemm.taps();
  tiling.k_steps = tiling.k_chunks;
  tiling.box_width = 8 + ceil_div(width.span() - 1, tiling.pixels_per_row);
  tiling.box_height =
      (std::min(lines, gemm.height.out) - 1) * gemm.height.stride + gemm.height.span();
  tiling.stage_rows = tiling.box_width * ((lines - 1) * gemm.height.stride + gemm.height.span());
  tiling.m_tiles = gemm.images * ceil_div(gemm.height.out, lines) * ceil_div(width.out, 8);
  const int64_t row_bytes = tiling.pixels_per_row * tiling.chunk_bytes;
  const bool pixels_can_share_rows =
      gemm.channel_bytes() == tiling.chunk_bytes && gemm.in.pixel == gemm.channels &&
      width.in % tiling.pixels_per_row == 0 && (row_bytes == 64 || row_bytes == 128);
  return (tiling.pixels_per_row == 1 || pixels_can_share_rows) &&
         tiling.step_taps <= kMostUnrolledTaps &&
         std::max(tiling.box_width, tiling.stage_rows / tiling.box_width) <= kLargestTmaBox;
}

bool tile_in_rows(GemmTiling& tiling, const ImplicitGemm& gemm) {
  tiling.k_steps = tiling.k_chunks * gemm.taps();
  tiling.box_width = std::min(tiling.tile_m(), gemm.m());
  tiling.stage_rows = tiling.tile_m();
  // Each block of a cluster must have a step, even if only one row of the filter is left.
  tiling.skips_taps = gemm.skips_taps() && gemm.width.taps * tiling.k_chunks >= tiling.split_k;
  tiling.m_tiles = ceil_div(gemm.m(), tiling.tile_m());
  const auto is_within_im2col_limits = [](const ImplicitGemm::Axis& axis) {
    return axis.stride <= 8 && axis.pad_begin <= 127 && std::abs(axis.last_window()) <= 127 &&
           axis.span() <= 128;
  };
  if (!gemm.output_is_matrix()) return false;
  if (tiling.loader == ALoader::Matrix) return gemm.input_is_matrix();
  return !gemm.input_is_matrix() && is_within_im2col_limits(gemm.height) &&
         is_within_im2col_limits(gemm.width);
}

// A second stage lets a residual arrive while the tile before is finished. It takes room from the
// main loop, which a short one can spare.
bool stage_output(GemmTiling& tiling, const ImplicitGemm& gemm) {
  constexpr int64_t kShortLoop = 4;  // In k-steps.
  const int64_t room = tiling.card->shared_bytes_per_block;
  const int64_t bytes = tiling.consumers * tiling.out_stage_bytes();
  const bool can_spare = gemm.residual_bytes > 0 && tiling.k_steps * tiling.step_taps <= kShortLoop;
  tiling.out_stages = 2 * bytes <= room * (can_spare ? 6 : 2) / 10 ? 2 : 1;
  // Results take the place of the residual, and the TMA needs rows that are aligned to 16 bytes.
  return !gemm.is_pooled && (gemm.residual_bytes == 0 || gemm.residual_bytes == gemm.out_bytes) &&
         gemm.widest_vector * gemm.out_bytes >= 16 && tiling.out_panel_bytes() >= 32 &&
         bytes <= room / 2 && gemm.n * gemm.out_bytes <= kIndexLimit;
}

// Blocks that start early go to the SMs that fall idle first, two to each if they fit, and then run
// at half speed while other SMs stay idle. So the long blocks of a single wave take over half an
// SM.
int64_t shared_memory_for(const GemmTiling& tiling) {
  constexpr int64_t kLongBlockBytes = 160 << 10;  // That it loads.
  const Card& card = *tiling.card;
  if (tiling.blocks_per_sm() == 1) return card.shared_bytes_per_block;
  const int64_t loaded = ceil_div(tiling.k_steps, tiling.split_k) *
                         (tiling.a_bytes() + tiling.step_taps * tiling.b_tap_bytes());
  return tiling.tiles() * tiling.split_k <= card.sm_count && loaded >= kLongBlockBytes
             ? card.shared_bytes_per_block * 3 / 4
             : half_of_shared_memory(card);
}

bool allocate_stages(GemmTiling& tiling, const ImplicitGemm& gemm) {
  const int64_t room = shared_memory_for(tiling) - tiling.shared_bytes();
  const int64_t a_bytes = tiling.a_stage_bytes();
  const int64_t taps = tiling.step_taps;
  const int64_t tap_bytes = tiling.b_tap_bytes();
  const int64_t room_beside_all_of_b = room - tiling.k_steps * taps * tap_bytes;
  const int64_t fewest_a_stages = taps > 1 ? 2 : 4;
  tiling.b_is_resident = tiling.split_k == 1 && !tiling.skips_taps &&
                         tiling.k_steps <= kMostBStages &&
                         room_beside_all_of_b >= std::max(fewest_a_stages * a_bytes, room / 6);
  if (tiling.b_is_resident) {
    tiling.stage_taps = taps;
    tiling.b_stages = tiling.k_steps;
    tiling.a_stages = std::min(room_beside_all_of_b / a_bytes, kMostAStages);
    return true;
  }
  if (taps > 1 && gemm.width.taps * tap_bytes <= room / 8) tiling.stage_taps = gemm.width.taps;
  tiling.a_stages = std::clamp<int64_t>(room / (a_bytes + taps * tap_bytes), 2, kMostAStages);
  tiling.b_stages = std::min({(room - tiling.a_stages * a_bytes) / tiling.b_stage_bytes(),
                              tiling.a_stages * taps / tiling.stage_taps, kMostBStages});
  return tiling.b_stages >= 3;
}

}  // namespace

std::string GemmTile::name() const {
  constexpr const char* kLoaders[] = {"", "_im2col", "_halo"};
  return format("sm90_gemm{}_{}x{}_{}wg{}{}{}", kLoaders[static_cast<size_t>(loader)], tile_m(),
                tile_n, warpgroups, consumers > 1 ? "_pingpong" : "",
                split_k > 1 ? format("_splitk{}", split_k) : "", is_staged ? "_staged" : "");
}

const std::vector<GemmTile>& all_gemm_tiles() {
  static const std::vector<GemmTile> all = [] {
    struct WarpLayout {
      int64_t consumers, warpgroups, subtiles, widest_n, split_k = 1;
    };
    constexpr WarpLayout kLayouts[] = {
        {1, 1, 1, 128},    {1, 2, 1, 256},   {1, 2, 2, 128},    {2, 1, 1, 256},   {2, 1, 2, 128},
        {2, 1, 4, 64},     {2, 2, 1, 128},   {2, 2, 2, 64},     {1, 3, 1, 192},   {1, 1, 1, 128, 2},
        {1, 1, 1, 128, 4}, {1, 1, 1, 64, 8}, {1, 2, 1, 192, 2}, {1, 2, 1, 128, 4}};
    std::vector<GemmTile> tiles;
    for (const ALoader loader : {ALoader::Matrix, ALoader::Im2col, ALoader::Halo})
      for (const auto& [consumers, warpgroups, subtiles, widest_n, split_k] : kLayouts)
        for (const int64_t n : {16, 32, 48, 64, 96, 128, 192, 256}) {
          if (n > widest_n) break;
          GemmTile tile{loader, consumers, warpgroups, subtiles, n, split_k};
          tiles.push_back(tile);
          // Staging pays where a block has many tiles, and those are then large.
          tile.is_staged = true;
          if (split_k == 1 && tile.blocks_per_sm() == 1 && 4 * n >= widest_n &&
              tile.tile_m() * n >= 8192)
            tiles.push_back(tile);
        }
    return tiles;
  }();
  return all;
}

std::optional<GemmTiling> GemmTiling::of(const ImplicitGemm& gemm, const GemmTile& tile,
                                         const Card& card) {
  GemmTiling tiling{tile, &card};
  tiling.vector_width = vector_width_for(gemm, tile.tile_n);
  tiling.chunk_bytes = chunk_bytes_for(gemm, tile);
  tiling.k_chunks = ceil_div(gemm.channel_bytes(), tiling.chunk_bytes);
  tiling.n_tiles = ceil_div(gemm.n, tile.tile_n);
  tiling.out_row_bytes = tile.tile_n * gemm.out_bytes;
  const bool fits =
      tile.loader == ALoader::Halo ? tile_in_patches(tiling, gemm) : tile_in_rows(tiling, gemm);
  if (!fits || tile.tile_n >= 2 * std::max<int64_t>(gemm.n, 16) ||
      tile.split_k > (card.has_clusters && !gemm.is_pooled ? tiling.k_steps : 1) ||
      tiling.tiles() * tile.split_k > kIndexLimit ||
      (tile.is_staged && !stage_output(tiling, gemm)) || !allocate_stages(tiling, gemm))
    return std::nullopt;
  return tiling;
}

// Each block has room for every block's part of the shares that it owns: see exchange_partial_sums.
int64_t GemmTiling::partial_sum_bytes() const {
  const int64_t shares = tile_n / (2 * vector_width);
  return split_k > 1 ? round_up(shares, split_k) * warpgroups * kWarpgroupThreads * vector_width * 4
                     : 0;
}

int64_t GemmTiling::out_panel_bytes() const { return is_staged ? std::gcd(out_row_bytes, 128) : 0; }

int64_t GemmTiling::a_stage_bytes() const {
  return round_up(stage_rows * pixels_per_row * chunk_bytes, 1024);
}

int64_t GemmTiling::shared_bytes() const {
  return kSharedOverheadBytes + a_stages * a_stage_bytes() + b_stages * b_stage_bytes() +
         consumers * out_stages * out_stage_bytes() + partial_sum_bytes();
}

int64_t GemmTiling::consumer_registers() const {
  constexpr int64_t kBesideAccumulators = 72;
  const int64_t even = even_registers(*this);
  if (consumer_warpgroups() == 1 || accumulators() + kBesideAccumulators <= even) return 0;
  return (even * (consumer_warpgroups() + 1) - kernels::kProducerRegisters) /
         consumer_warpgroups() / 8 * 8;
}

int64_t GemmTiling::spare_registers() const {
  constexpr int64_t kForMainLoop = 48;
  const int64_t all = std::max(consumer_registers(), even_registers(*this));
  return std::max<int64_t>(all - accumulators() - kForMainLoop, 0);
}

// There are two producer warps, and two more for a staged output. Only a whole warpgroup can give
// up its registers.
int64_t GemmTiling::threads() const {
  return consumer_warpgroups() * kWarpgroupThreads +
         (consumer_registers() || is_staged ? kWarpgroupThreads : 64);
}

int64_t GemmTiling::grid(int sm_count) const {
  if (split_k > 1) return tiles() * split_k;
  // If B is resident, all of a block's tiles must have the same columns.
  const int64_t multiple = b_is_resident ? n_tiles : 1;
  return std::min(tiles(), std::max(blocks_per_sm() * sm_count / multiple, int64_t{1}) * multiple);
}

GemmTiling GemmTiling::trimmed(int sm_count) const {
  const int64_t block_steps =
      ceil_div(tiles() * split_k, grid(sm_count)) * ceil_div(k_steps, split_k);
  GemmTiling less = *this;
  less.a_stages = std::min(a_stages, block_steps);
  less.b_stages = std::min(b_stages, block_steps * (step_taps / stage_taps));
  return less;
}

// The constants were fitted to an H100. Every double is in clocks, or is a count.
double GemmTiling::estimate(const ImplicitGemm& gemm, int sm_count) const {
  constexpr double kL2BytesPerClock = 50;  // For one SM.
  constexpr double kLatency = 900;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double steps = real(ceil_div(k_steps, split_k));
  const double wgmmas = steps * real(step_taps * warpgroups * subtiles * chunk_bytes / 32);
  const double waits =
      steps * real(step_taps / stage_taps) * kStepOverhead / real(warpgroups * warpgroups);
  const double main_loop = wgmmas * real(wgmma_clocks(*this)) + waits;

  const auto loading = [&](int64_t bytes, int64_t row_bytes) {
    return steps * real(bytes) / real(row_bytes) * real(tma_cost(row_bytes)) / kL2BytesPerClock;
  };
  const double b_loads = loading(step_taps * b_tap_bytes(), chunk_bytes);
  const double loads =
      loading(a_bytes(), pixels_per_row * chunk_bytes) + (b_is_resident ? 0 : b_loads);
  const double elements = real(tile_m() * tile_n) / real(gemm.is_pooled ? 2 : split_k);
  const double moving = elements * real(gemm.residual_bytes + gemm.out_bytes) / kL2BytesPerClock;
  // A stream of stores is slower if each covers less of a cache line.
  const double store_bytes =
      real(is_staged ? out_panel_bytes() : 4 * vector_width * gemm.out_bytes);
  const double stores = moving * std::max((is_staged ? 64 : 84) / store_bytes, 1.0);
  const double arithmetic = elements * real(gemm.epilogue_cost) / (warpgroups > 1 ? 110 : 80);
  // Four warpgroups with that many sums have no registers left to hide the latency of loads.
  const bool is_cramped = consumer_warpgroups() == 4 && accumulators() >= 48;
  const double epilogue =
      (is_staged ? arithmetic / 1.35
                 : std::max(arithmetic, moving * std::max(32 / store_bytes, 1.0))) *
          (is_cramped ? 1.5 : 1) +
      real(subtiles) * 100 + (split_k > 1 ? 400 + real(tile_m() * tile_n * 4) / 32 : 0);

  // An SM's first tile takes its full time. Later ones overlap another consumer's or block's work.
  const int64_t blocks = grid(sm_count);
  const double blocks_on_sm = real(ceil_div(blocks, sm_count));
  const double tiles_per_block = real(ceil_div(tiles() * split_k, blocks));
  const double first_tile = std::max(main_loop, loads) + epilogue;
  const double later_tile = std::max({main_loop, loads + stores,
                                      first_tile / std::min(real(consumers) * blocks_on_sm, 2.0)}) +
                            100 * real(warpgroups);
  const bool prevents_early_start =
      trimmed(sm_count).shared_bytes() > half_of_shared_memory(*card) || blocks > sm_count;
  // Clusters cannot use every SM, and those that find no room wait for the others.
  const double cluster_wait =
      split_k > 2 ? 6000 * std::max(real(blocks) / sm_count - 0.75, 0.0) : 0;
  const double start =
      kLatency + (prevents_early_start ? 1500 : 0) + cluster_wait + (is_staged ? 700 + stores : 0);
  return start + (b_is_resident ? b_loads / 2 : 0) + first_tile +
         (tiles_per_block * blocks_on_sm - 1) * later_tile;
}

}  // namespace keel::core::cuda::sm90
