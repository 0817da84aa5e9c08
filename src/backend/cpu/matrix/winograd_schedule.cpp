#include "backend/cpu/matrix/winograd_schedule.h"

#include <algorithm>
#include <array>

#include "backend/cpu/matrix/schedule.h"
#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

constexpr int64_t kChunkElements = 72 << 10;
constexpr int64_t kMostBlockPoints = 54 * 36;  // Of all its tiles.
constexpr int64_t kSecondCacheElements = 192 << 10;
constexpr int64_t kThirdCacheElements = 3 << 20;
// With more, a layer computes for far longer than it waits for its images.
constexpr int64_t kMostChannelsToWait = 128;
constexpr int64_t kCollectedElements = 16 << 10;

constexpr std::array<int64_t, 8> kRowTiles{1, 2, 3, 4, 6, 9, 16, 27};
static_assert(kRowTiles.back() * kTileRows <= WinogradSchedule::kMostBlockTiles);

// What things cost for each vector of each point, in multiply-adds.
constexpr double kSpreadInputs = 6;
constexpr double kSpreadWeights = 5;
constexpr double kCollect = 5.5;
constexpr double kFetchFromThirdCache = 2;
constexpr double kStartAndStoreSums = 4;

// The product as images of two axes, if the method applies to it.
std::optional<WinogradSchedule> describe(const Product& product, const WinogradKernels& kernels) {
  std::vector<Axis> axes = product.axes;
  if (!product.finishes_in_registers || product.epilogue.is_strict || !product.is_packed ||
      product.taps == 1 || axes.size() > 3)
    return std::nullopt;
  axes.insert(axes.begin(), 3 - axes.size(), Axis());
  const auto is_regular = [](const Axis& axis) {
    return axis.step == 1 && (axis.taps == 1 ? !axis.is_padded() : axis.dilation <= axis.size);
  };
  const auto* found = std::ranges::find_if(kernels, [&](const WinogradTransforms& each) {
    return axes[0].taps == 1 && axes[1].taps == each.taps_down && axes[2].taps == each.taps_across;
  });
  if (found == kernels.end() || !std::ranges::all_of(axes, is_regular)) return std::nullopt;
  for (Axis& axis : axes)
    if (axis.taps == 1) axis.dilation = 1;
  return WinogradSchedule{axes[0], axes[1], axes[2], found,
                          int64_t{winograd_points(axes[1].taps)} * winograd_points(axes[2].taps)};
}

// Positions that are a dilation apart form a grid of their own.
int64_t tiles_along(const Axis& axis) {
  const int64_t period = axis.dilation * winograd_outputs(axis.taps);
  return axis.size / period * axis.dilation + std::min(axis.size % period, axis.dilation);
}

// The direct method skips most of the others.
double share_of_taps_inside(const Axis& axis) {
  int64_t inside = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t first = tap * axis.dilation - axis.before;
    inside += Interval{first, first + axis.size}.clip(axis.input_size).size();
  }
  return static_cast<double>(inside) / static_cast<double>(axis.taps * axis.size);
}

}  // namespace

void WinogradSchedule::lay_out(const Product& product, const Machine& machine) {
  const int64_t width = product.panel_width;
  chunk_channels = shares_weights ? product.channels
                                  : even_part(product.channels, kChunkElements / (points * width));
  panel_tasks = ceil_div(panels, task_panels);
  tasks = ceil_div(tiles, block_tiles) * panel_tasks;
  padded_channels =
      round_up(product.groups * product.channels, machine.kernels.matrix.vector_lanes);
  inputs_pitch = staggered(block_tiles * padded_channels);
  weights_pitch = staggered(chunk_channels * width);
  collected_panels = even_part(task_panels, kCollectedElements / (points * block_tiles * width));
  sums_pitch = staggered(block_tiles * collected_panels * width);
  shared_elements = shares_weights ? checked_mul(points * panels, weights_pitch) : 0;
  thread_elements = points * (inputs_pitch + sums_pitch + (shares_weights ? 0 : weights_pitch));
  const int64_t thread_count = std::min<int64_t>(tasks, machine.pool.threads());
  workspace_bytes = checked_mul(shared_elements + thread_count * thread_elements, sizeof(float));
}

double WinogradSchedule::estimate(const Product& product, const Machine& machine) const {
  const int64_t lanes = machine.kernels.matrix.vector_lanes;
  const int64_t threads = machine.pool.threads();
  const auto block = static_cast<double>(block_tiles);
  const double vectors = static_cast<double>(task_panels * product.panel_width) / lanes;
  const double weights = vectors * product.channels;
  const double spilled = 1 - std::min(1.0, double{kSecondCacheElements} / thread_elements);
  const bool weights_are_far =
      shares_weights && shared_elements + thread_elements > kSecondCacheElements;

  double task = points * weights * (block + (weights_are_far ? kFetchFromThirdCache : 0));
  task += points * block * (kSpreadInputs * padded_channels / lanes + kCollect * vectors) *
          (1 + spilled);
  task +=
      points * block * vectors * kStartAndStoreSums * ceil_div(product.channels, chunk_channels);
  if (!shares_weights) task += points * kSpreadWeights * weights * (1 + spilled);
  // The last block may be small, and the threads that are left without a task wait.
  const double work = static_cast<double>(tiles) / block * panels / task_panels;
  const double turns =
      std::max(work / threads, static_cast<double>(ceil_div(tasks, threads)) - 0.5);
  const double shared = 2 * kSpreadWeights * shared_elements / (lanes * threads);
  return task * std::max(turns, 1.0) + shared;
}

std::optional<WinogradSchedule> WinogradSchedule::of(const Product& product,
                                                     const Machine& machine) {
  const std::optional<WinogradSchedule> described = describe(product, machine.kernels.winograd);
  if (!described) return std::nullopt;
  WinogradSchedule trial = *described;
  const Axis& down = described->down;
  const Axis& across = described->across;
  trial.tiles_down = tiles_along(down);
  trial.tiles_across = tiles_along(across);
  trial.tiles = trial.images.size * trial.tiles_down * trial.tiles_across;
  trial.panels = product.groups * ceil_div(product.columns, product.panel_width);
  trial.prefetches =
      product.channels <= kMostChannelsToWait && down.dilation == 1 && across.dilation == 1 &&
      product.rows > kThirdCacheElements / (product.groups * (product.channels + product.columns));

  constexpr double kWorthwhile = 0.85;
  // A tile's rows lie along a line, and only a far tap has them all in the padding there.
  const double inside =
      share_of_taps_inside(down) * (across.dilation > kTileRows ? share_of_taps_inside(across) : 1);
  double least = kWorthwhile * inside * direct_cost(product, machine);
  std::optional<WinogradSchedule> best;
  for (const bool shares : {true, false}) {
    for (const int64_t row_tiles : kRowTiles) {
      if (row_tiles * kTileRows * trial.points > kMostBlockPoints) break;
      for (int64_t parts = 1; parts < 2 * std::min<int64_t>(trial.panels, 64); parts *= 2) {
        const int64_t even = even_part(trial.tiles, row_tiles * kTileRows);
        trial.shares_weights = shares;
        trial.block_tiles = std::min(round_up(even, kTileRows), trial.tiles);
        trial.task_panels = ceil_div(trial.panels, parts);
        trial.lay_out(product, machine);
        trial.cost = trial.estimate(product, machine);
        if (trial.cost >= least || trial.workspace_bytes > most_workspace_bytes(product, machine) ||
            trial.shared_elements > kThirdCacheElements)
          continue;
        least = trial.cost;
        best = trial;
      }
    }
  }
  return best;
}

}  // namespace keel::core::cpu
