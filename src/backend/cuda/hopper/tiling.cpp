#include "backend/cuda/hopper/tiling.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"

namespace keel::core::cuda::hopper {
namespace {

// A block with no more leaves room for a second, or for the next kernel to start.
constexpr int64_t kHalfSharedBytes = kMostSharedBytes / 2 - 1024;
constexpr int64_t kWidestBox = 256;
constexpr int64_t kMostPixelSlots = 12;
constexpr int64_t kMostWeightSlots = 48;
constexpr int64_t kMostUnrolledTaps = 25;

// The widest whose last chunk is not mostly empty.
int64_t chunk_bytes_for(int64_t channel_bytes) {
  for (const int64_t bytes : {128, 64})
    if (round_up(channel_bytes, bytes) * 8 <= round_up(channel_bytes, 32) * 9) return bytes;
  return 32;
}

// So that a store takes 16 bytes. The shuffled copy of the weights has no partial group.
int64_t lanes_for(const Product& product, int64_t columns) {
  int64_t lanes = std::clamp<int64_t>(16 / product.out_bytes, 2, product.most_lanes);
  while (lanes > 2 && (product.columns % (4 * lanes) != 0 || columns % (4 * lanes) != 0))
    lanes /= 2;
  return lanes;
}

bool is_matrix(const Product& product) {
  return product.down.is_pointwise() && product.across.is_pointwise() &&
         product.row_pitch(product.in);
}

bool makes_rows(const Product& product) {
  return product.row_pitch(product.out) && product.row_pitch(product.residual);
}

bool cut_patches(Tiling& tiling, const Product& product) {
  if (is_matrix(product) && makes_rows(product)) return false;
  const Product::Axis& across = product.across;
  tiling.fold = across.stride;
  tiling.taps = product.taps();
  tiling.steps = tiling.chunks;
  tiling.patch_width = 8 + ceil_div(across.span() - 1, tiling.fold);
  tiling.patch_height = (tiling.rows() / 8 - 1) * product.down.stride + product.down.span();
  tiling.row_tiles =
      product.images * ceil_div(product.down.out, tiling.rows() / 8) * ceil_div(across.out, 8);
  const int64_t row_bytes = tiling.fold * tiling.chunk_bytes;
  const bool folds = product.channel_bytes() == tiling.chunk_bytes &&
                     product.in.pixel == product.channels && across.in % tiling.fold == 0 &&
                     (row_bytes == 64 || row_bytes == 128);
  return (tiling.fold == 1 || folds) && tiling.taps <= kMostUnrolledTaps &&
         std::max(tiling.patch_width, tiling.patch_height) <= kWidestBox;
}

bool cut_rows(Tiling& tiling, const Product& product) {
  tiling.steps = tiling.chunks * product.taps();
  tiling.patch_width = tiling.rows();
  tiling.row_tiles = ceil_div(product.rows(), tiling.rows());
  const auto can_sweep = [](const Product::Axis& axis) {
    return axis.stride <= 8 && axis.before <= 127 && std::abs(axis.beyond()) <= 127 &&
           axis.span() <= 128;
  };
  return makes_rows(product) &&
         (tiling.feed == Feed::Rows
              ? is_matrix(product)
              : !is_matrix(product) && can_sweep(product.down) && can_sweep(product.across));
}

bool divide_memory(Tiling& tiling, const Product& product) {
  const int64_t room =
      (tiling.workers() == 1 ? kHalfSharedBytes : kMostSharedBytes) - tiling.shared_bytes();
  const int64_t pixels = tiling.pixel_slot_bytes();
  const int64_t tap_bytes = tiling.columns * tiling.chunk_bytes;
  const int64_t beside_all = room - tiling.steps * tiling.taps * tap_bytes;
  const int64_t least_slots = tiling.taps > 1 ? 2 : 4;
  tiling.weights_stay = tiling.splits == 1 && tiling.steps <= kMostWeightSlots &&
                        beside_all >= std::max(least_slots * pixels, room / 6);
  if (tiling.weights_stay) {
    tiling.slot_taps = tiling.taps;
    tiling.weight_slots = tiling.steps;
    tiling.pixel_slots = std::min(beside_all / pixels, kMostPixelSlots);
    return true;
  }
  if (tiling.taps > 1 && product.across.taps * tap_bytes <= room / 8)
    tiling.slot_taps = product.across.taps;
  const int64_t weights = tiling.weight_slot_bytes();
  tiling.pixel_slots =
      std::min(std::max<int64_t>(room / (pixels + tiling.taps * tap_bytes), 2), kMostPixelSlots);
  tiling.weight_slots = std::min((room - tiling.pixel_slots * pixels) / weights,
                                 tiling.pixel_slots * tiling.taps / tiling.slot_taps);
  tiling.weight_slots = std::min(tiling.weight_slots, kMostWeightSlots);
  return tiling.weight_slots >= 3;
}

}  // namespace

const std::vector<Choice>& all_choices() {
  static const std::vector<Choice> all = [] {
    struct Crew {
      int64_t teams, groups, blocks, most_columns, splits = 1;
    };
    constexpr Crew kCrews[] = {{1, 1, 1, 128},    {1, 2, 1, 256},    {1, 2, 2, 128},
                               {2, 1, 1, 256},    {2, 1, 2, 128},    {2, 1, 4, 64},
                               {2, 2, 1, 128},    {2, 2, 2, 64},     {1, 3, 1, 192},
                               {1, 1, 1, 128, 2}, {1, 1, 1, 128, 4}, {1, 1, 1, 64, 8}};
    std::vector<Choice> choices;
    for (const Feed feed : {Feed::Rows, Feed::TapsOfWindows, Feed::Patches})
      for (const auto& [teams, groups, blocks, most_columns, splits] : kCrews)
        for (const int64_t columns : {16, 32, 48, 64, 96, 128, 192, 256})
          if (columns <= most_columns)
            choices.push_back({feed, teams, groups, blocks, columns, splits});
    return choices;
  }();
  return all;
}

std::optional<Tiling> Tiling::of(const Product& product, const Choice& choice) {
  Tiling tiling{choice};
  tiling.lanes = lanes_for(product, choice.columns);
  tiling.chunk_bytes = chunk_bytes_for(product.channel_bytes());
  tiling.chunks = ceil_div(product.channel_bytes(), tiling.chunk_bytes);
  tiling.column_tiles = ceil_div(product.columns, choice.columns);
  const bool fits =
      choice.feed == Feed::Patches ? cut_patches(tiling, product) : cut_rows(tiling, product);
  if (!fits || choice.columns >= 2 * std::max<int64_t>(product.columns, 16) ||
      choice.splits > tiling.steps || tiling.tiles() * choice.splits > kMostRows ||
      !divide_memory(tiling, product))
    return std::nullopt;
  return tiling;
}

int64_t Tiling::pixel_slot_bytes() const { return round_up(pixel_bytes(), 1024); }

int64_t Tiling::shared_bytes() const {
  return kSpareSharedBytes + pixel_slots * pixel_slot_bytes() + weight_slots * weight_slot_bytes() +
         (splits > 1 ? rows() * columns * 4 : 0);
}

// A processor has 512 for each thread of a warpgroup, and a launch shares them evenly in eights.
int64_t Tiling::worker_registers() const {
  constexpr int64_t kBesideSums = 72;
  const int64_t even = 512 / (workers() + 1) / 8 * 8;
  if (workers() == 1 || sums() + kBesideSums <= even) return 0;
  return (even * (workers() + 1) - kCopierRegisters) / workers() / 8 * 8;
}

int64_t Tiling::threads() const { return workers() * kWarpgroup + (worker_registers() ? 128 : 64); }

int64_t Tiling::grid(int processors) const {
  if (splits > 1) return tiles() * splits;
  const int64_t most = workers() == 1 ? 2 * processors : processors;
  // With weights that stay, all of a block's tiles must be of the same columns.
  const int64_t multiple = weights_stay ? column_tiles : 1;
  return std::min(tiles(), std::max(most / multiple, int64_t{1}) * multiple);
}

Tiling Tiling::trimmed(int processors) const {
  const int64_t own_steps = ceil_div(tiles() * splits, grid(processors)) * ceil_div(steps, splits);
  Tiling less = *this;
  less.pixel_slots = std::min(pixel_slots, own_steps);
  less.weight_slots = std::min(weight_slots, own_steps * (taps / slot_taps));
  return less;
}

// In clocks. The rates are those of an H100.
double Tiling::estimate(const Product& product, int processors) const {
  constexpr double kCacheBytes = 40;  // That a processor gets in a clock.
  constexpr double kLatency = 900;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double own_steps = real(ceil_div(steps, splits));
  const double products = own_steps * real(taps * groups * blocks * chunk_bytes / 32);
  const double waits = own_steps * real(taps / slot_taps) * 60 / real(groups);
  const double multiplying = products * real(std::max(columns / 2, 16 + columns / 4)) + waits;

  // A narrow row takes the copy engine as long as a wider one.
  const auto copying = [&](int64_t bytes, int64_t row_bytes) {
    return own_steps * real(bytes) / kCacheBytes * std::max(64 / real(row_bytes), 1.0);
  };
  const double weights = copying(taps * columns * chunk_bytes, chunk_bytes);
  const double elements = real(rows() * columns) / real(splits);
  const double results = elements * real(product.residual_bytes + product.out_bytes) / kCacheBytes *
                         std::max(8 / real(lanes * product.out_bytes), 1.0);
  const double feeding = copying(pixel_bytes(), fold * chunk_bytes) + (weights_stay ? 0 : weights);
  const double finishing =
      std::max(elements * real(product.finishing_cost) / (groups > 1 ? 110 : 80), results) +
      real(blocks) * (product.residual_bytes ? kLatency / 2 : 100) + (splits > 1 ? kLatency : 0);

  const int64_t all = grid(processors);
  const double together = real(ceil_div(all, processors));
  const double turns = real(ceil_div(tiles() * splits, all));
  const double alone = std::max(multiplying, feeding) + finishing;
  const double shared =
      std::max({multiplying, feeding + results, alone / std::min(real(teams) * together, 2.0)});
  const bool crowds = trimmed(processors).shared_bytes() > kHalfSharedBytes || all > processors;
  // Clusters cannot fill the card, and those that find no room wait for the others.
  const double queueing =
      splits > 1 ? 1200 + 6000 * std::max(real(all) / processors - 0.75, 0.0) : 0;
  const double starting = kLatency + (crowds ? 1500 : 0) + queueing;
  return starting + (weights_stay ? weights / 2 : 0) + alone + (turns * together - 1) * shared;
}

}  // namespace keel::core::cuda::hopper
