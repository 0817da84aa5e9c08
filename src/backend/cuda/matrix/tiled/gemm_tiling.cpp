#include "backend/cuda/matrix/tiled/gemm_tiling.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/checked.h"

namespace keel::core::cuda::tiled {
namespace {

constexpr int64_t kChunkBytes = 16;
constexpr int64_t kMostStagedChunks = 8;  // In a thread's registers, each with its own address.
constexpr int kWithoutDp4a = 60;

// A tile that does not fit a card's shared memory or a thread's registers is left out.
constexpr GemmTile kTensorCoreTiles[] = {
    {128, 256, 64, 64, 128, 2},  {128, 256, 64, 64, 64, 4},   {256, 128, 64, 64, 64, 4},
    {192, 128, 48, 64, 64, 4},   {160, 128, 80, 32, 64, 4},   {128, 128, 64, 64, 128, 3},
    {128, 128, 64, 64, 64, 3},   {128, 128, 64, 32, 64, 3},   {256, 64, 64, 64, 64, 3},
    {96, 160, 48, 80, 64, 4},    {128, 96, 64, 48, 128, 3},   {128, 96, 64, 48, 64, 3},
    {96, 128, 48, 64, 128, 3},   {256, 48, 64, 48, 64, 3},    {80, 128, 80, 32, 128, 3},
    {96, 96, 48, 48, 128, 4},    {128, 64, 64, 32, 64, 4},    {64, 128, 32, 64, 128, 4},
    {256, 32, 64, 32, 64, 3},    {96, 64, 48, 32, 128, 4},    {64, 96, 32, 48, 128, 3},
    {128, 48, 32, 48, 64, 4},    {64, 64, 32, 32, 128, 4},    {64, 64, 32, 32, 64, 4},
    {128, 32, 32, 32, 64, 4},    {64, 32, 32, 16, 128, 4},    {128, 16, 32, 16, 64, 4},
    {32, 32, 16, 16, 128, 6},    {16, 64, 16, 16, 128, 4},    {48, 64, 48, 32, 256, 3, 4},
    {48, 48, 48, 48, 256, 4, 4}, {32, 32, 32, 16, 256, 4, 4}, {32, 16, 16, 16, 256, 5, 4},
    {16, 32, 16, 16, 256, 5, 4}, {16, 16, 16, 16, 512, 4, 8}};
constexpr GemmTile kSimtTiles[] = {
    {128, 128, 64, 32, 64, 3}, {128, 64, 64, 32, 64, 3}, {64, 96, 32, 48, 64, 3},
    {64, 64, 32, 32, 64, 3},   {128, 48, 64, 24, 64, 3}, {128, 32, 32, 32, 64, 3},
    {64, 32, 32, 16, 128, 3},  {32, 32, 16, 16, 128, 3}, {128, 16, 32, 16, 64, 3},
    {128, 8, 32, 8, 64, 3},    {16, 64, 16, 16, 128, 3}};

LoaderConfig loader_config_of(const ImplicitGemm::KAccess& along_k, int64_t row_pitch,
                              const Math& math, bool has_static_shape) {
  const int64_t whole = kChunkBytes / math.shared_bytes();
  const int64_t access = along_k.vector >= whole ? whole : has_static_shape ? along_k.vector : 1;
  const int64_t stored_bytes = size_of(math.dtype);
  return {.access = access,
          .is_async = math.card->has_cp_async && stored_bytes == math.shared_bytes() &&
                      access * stored_bytes >= 4,
          .is_transposed = along_k.pitch != 1 && row_pitch == 1};
}

int64_t pieces_of(const LoaderConfig& loader, const Math& math) {
  return kChunkBytes / math.shared_bytes() / loader.access;
}

// How many rows of a tile each thread loads a chunk of: TileLoader's kPasses.
int64_t passes_of(const GemmTiling& tiling, int64_t rows) {
  return ceil_div(rows * tiling.tile.row_bytes / kChunkBytes, tiling.threads());
}

}  // namespace

std::vector<GemmTiling> GemmTiling::all_for(const ImplicitGemm& gemm, const Math& math,
                                            bool has_static_shape) {
  LoaderConfig a = loader_config_of(gemm.in_access, gemm.in.pixel, math, has_static_shape);
  if (!gemm.input_is_matrix()) a.axes = gemm.has_depth() ? 3 : 2;
  const LoaderConfig b =
      loader_config_of(gemm.weight_access, gemm.weight_pitch, math, has_static_shape);

  std::vector<GemmTiling> all;
  const bool is_simt = math.kind == MathKind::Simt;
  for (GemmTile tile : is_simt ? std::span<const GemmTile>(kSimtTiles) : kTensorCoreTiles) {
    // Without cp.async, the next step waits in registers, so two stages of shared memory suffice.
    if (!a.is_async && !b.is_async) tile.stages = 2;
    const int64_t thread_channels =
        std::max<int64_t>(std::gcd(16 / gemm.out_bytes, tile.warp_n / 4), 2);
    const GemmTiling tiling{math,
                            tile,
                            a,
                            b,
                            thread_channels,
                            std::min(thread_channels, gemm.widest_vector),
                            ceil_div(gemm.m(), tile.m),
                            ceil_div(gemm.n, tile.n)};
    const int64_t staged_chunks =
        (a.is_async ? 0 : passes_of(tiling, tile.m)) + (b.is_async ? 0 : passes_of(tiling, tile.n));
    const auto is_same = [&](const GemmTiling& other) { return other.tile == tile; };
    if (std::ranges::none_of(all, is_same) &&
        tile.n < 2 * std::max<int64_t>(gemm.n, is_simt ? 8 : 16) &&
        tiling.registers() <= kMostRegisters && staged_chunks <= kMostStagedChunks &&
        tiling.shared_bytes() <= math.card->shared_bytes_per_block &&
        tiling.m_tiles * tiling.n_tiles * gemm.batches <= kIndexLimit)
      all.push_back(tiling);
  }
  return all;
}

std::string GemmTiling::name() const {
  return format("{}_gemm_{}x{}x{}_{}warp_{}stage{}", name_of(math.kind), tile.m, tile.n, step_k(),
                threads() / 32, tile.stages,
                tile.warps_k > 1 ? format("_slicedk{}", tile.warps_k) : "");
}

int64_t GemmTiling::thread_rows() const { return ceil_div(tile.warp_m / 8, tile.warps_k); }

int64_t GemmTiling::shared_bytes() const {
  const int64_t pitch = math.row_pitch(tile.row_bytes);
  return std::max(tile.stages * (tile.m + tile.n) * pitch,
                  (tile.warps_k - 1) * tile.m * tile.n * 4);
}

int64_t GemmTiling::registers() const {
  const auto of_loader = [&](const LoaderConfig& loader, int64_t rows) {
    const int64_t pieces = pieces_of(loader, math);
    const int64_t in_flight = loader.is_async ? 0 : std::max<int64_t>(pieces, 4);
    return passes_of(*this, rows) * (1 + loader.axes + in_flight) + 2 * (pieces - 1);
  };
  int64_t others = math.kind == MathKind::Simt ? 22 : 28;
  // 3xTF32 needs registers for its high and low parts. A card without dp4a needs them to unpack
  // bytes.
  if (math.kind == MathKind::SplitTf32) others += tile.row_bytes / 2 - 4;
  if (!is_float(math.dtype) && math.card->architecture == kWithoutDp4a) others += 54;
  return math.sum_registers(tile.warp_m, tile.warp_n) +
         2 * math.fragment_registers(tile.warp_m, tile.warp_n) + of_loader(a, tile.m) +
         of_loader(b, tile.n) + others;
}

bool GemmTiling::keeps_pointers() const {
  constexpr int64_t kMargin = 8;
  const int64_t needed =
      registers() + passes_of(*this, tile.m) + passes_of(*this, tile.n) + kMargin;
  const int64_t blocks = math.least_blocks_per_sm(threads(), registers(), shared_bytes());
  return a.is_async && b.is_async &&
         needed <=
             std::min(kMostRegisters - kMargin, math.card->registers_per_sm / threads() / blocks);
}

// A rough model over the card's rates, which only has to put the best tile among the few that are
// timed. Its constants were fitted to an H200. Every double is in clocks of one SM, or is a count.
double GemmTiling::estimate(const ImplicitGemm& gemm, int64_t splits, int sm_count) const {
  constexpr double kL2BytesPerClock = 48;
  constexpr double kSharedBytesPerClock = 128;
  constexpr double kSchedulers = 4;
  constexpr double kStoredBytesPerClock = 22;
  constexpr double kLatency = 700;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double warps = real(threads() / 32);
  const double group_warps = warps / real(tile.warps_k);

  // The clocks that one k-step of one block spends on arithmetic, addressing and moving data. For
  // 3xTF32, splitting the operands also takes issue slots, in proportion to the fragments' size.
  const double splitting = math.kind == MathKind::SplitTf32
                               ? group_warps * real((tile.warp_m + tile.warp_n) * step_k()) / 40
                               : 0;
  const double multiplying = real(tile.m * tile.n * step_k()) / math.rate() + splitting;
  const double loaded = real((tile.m + tile.n) * tile.row_bytes);
  const double read = group_warps * real((tile.warp_m + tile.warp_n) * tile.row_bytes) *
                      (math.kind == MathKind::Simt ? 3 : 1);
  const double instructions =
      real((3 * passes_of(*this, tile.m) + 8 * a.axes) * pieces_of(a, math) +
           3 * passes_of(*this, tile.n) * pieces_of(b, math));
  const double addressing = (instructions + 30) * warps / kSchedulers;
  const double moving = std::max(loaded / kL2BytesPerClock, (loaded + read) / kSharedBytesPerClock);
  // Arithmetic and data movement overlap, but never perfectly.
  const double step =
      std::max(multiplying, moving) + std::min(multiplying, moving) / 10 + 0.7 * addressing;
  const double steps =
      real(ceil_div(ceil_div(gemm.k(), step_k()), splits)) * (gemm.skips_taps() ? 0.7 : 1);

  const double outputs = real(tile.m * tile.n);
  const double stored_bytes = splits > 1 ? 4 : real(gemm.out_bytes + gemm.residual_bytes);
  const double prologue = 3 * (instructions + 12) * warps / kSchedulers;
  const double exchange = outputs * real(tile.warps_k - 1) * 16 / kSharedBytesPerClock;
  const double epilogue =
      outputs * std::max(stored_bytes / kStoredBytesPerClock, real(gemm.epilogue_cost) / 100);
  const double outside_loop = prologue + exchange + epilogue;

  // Blocks that share an SM hide each other's latencies.
  const int64_t blocks_on_sm = ceil_div(m_tiles * n_tiles * gemm.batches * splits, sm_count);
  const double busy = real(blocks_on_sm) * (steps * step + outside_loop);
  const double alone = outside_loop + steps * std::max(step + 25, kLatency / real(tile.stages - 1));
  const double waves = real(ceil_div(blocks_on_sm, blocks_per_sm()));
  const double main = std::max(busy, waves * alone) + waves * 1200;
  if (splits == 1) return main;
  const double partial_bytes = real(gemm.m() * gemm.n * gemm.batches * splits * 4);
  return main + 3000 + 2 * partial_bytes / kStoredBytesPerClock / sm_count;
}

}  // namespace keel::core::cuda::tiled
