#include "backend/cpu/matrix/winograd_schedule.h"

#include <algorithm>

#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

constexpr int64_t kLine = 16;  // Elements in a cache line.
constexpr int64_t kChunkElements = 2048;
constexpr int64_t kSecondCacheElements = 192 << 10;
constexpr int64_t kThirdCacheElements = 3 << 20;
// With more, a layer computes for far longer than it waits for its images.
constexpr int64_t kMostChannelsToWait = 128;
constexpr int64_t kSmallWorkspaceBytes = 512 << 10;

// What things cost for each vector, in multiply-adds.
constexpr double kSpreadInputs = 220;
constexpr double kSpreadWeights = 240;
constexpr double kCollect = 200;
constexpr double kFetchFromThirdCache = 2;

bool applies(const Product& product) {
  const auto is_filtered = [](const Axis& axis) {
    return axis.taps == 3 && axis.step == 1 && axis.dilation <= axis.size;
  };
  const std::vector<Axis>& axes = product.axes;
  const size_t rank = axes.size();
  return product.finishes_in_registers && !product.epilogue.is_strict && product.is_packed &&
         product.groups == 1 && product.taps == 9 &&
         (rank == 2 || (rank == 3 && axes[0].step == 1 && !axes[0].is_padded())) &&
         is_filtered(axes[rank - 2]) && is_filtered(axes[rank - 1]);
}

// Positions that are a dilation apart form a grid of their own.
int64_t tiles_along(const Axis& axis) {
  return axis.dilation * ceil_div(axis.size, axis.dilation * kWinogradOutputs);
}

// An odd number of lines, so that the 36 matrices fall in different sets of the cache.
int64_t staggered(int64_t elements) { return (ceil_div(elements, kLine) | 1) * kLine; }

}  // namespace

void WinogradSchedule::lay_out(const Product& product, const Machine& machine) {
  const int64_t width = product.panel_width;
  chunk_channels =
      shares_weights ? product.channels : even_part(product.channels, kChunkElements / width);
  panel_tasks = ceil_div(panels, task_panels);
  tasks = ceil_div(tiles, block_tiles) * panel_tasks;
  padded_channels = round_up(product.channels, machine.kernels.matrix.vector_lanes);
  inputs_pitch = staggered(block_tiles * padded_channels);
  weights_pitch = staggered(chunk_channels * width);
  sums_pitch = staggered(block_tiles * width);
  shared_elements = shares_weights ? checked_mul(kWinogradPoints * panels, weights_pitch) : 0;
  thread_elements =
      kWinogradPoints * (inputs_pitch + sums_pitch + (shares_weights ? 0 : weights_pitch));
  const int64_t thread_count = std::min<int64_t>(tasks, machine.pool.threads());
  workspace_bytes = checked_mul(shared_elements + thread_count * thread_elements, sizeof(float));
}

double WinogradSchedule::cost(const Product& product, const Machine& machine) const {
  const int64_t lanes = machine.kernels.matrix.vector_lanes;
  const int64_t threads = machine.pool.threads();
  const auto block = static_cast<double>(block_tiles);
  const double vectors = static_cast<double>(task_panels * product.panel_width) / lanes;
  const double weights = vectors * product.channels;
  const double spilled = 1 - std::min(1.0, double{kSecondCacheElements} / thread_elements);
  const bool weights_are_far =
      shares_weights && shared_elements + thread_elements > kSecondCacheElements;

  double task = kWinogradPoints * weights * (block + (weights_are_far ? kFetchFromThirdCache : 0));
  task += block * (kSpreadInputs * padded_channels / lanes + kCollect * vectors) * (1 + spilled);
  if (!shares_weights) task += kSpreadWeights * weights * (1 + spilled);
  // The last block may be small, and the threads that are left without a task wait.
  const double work = static_cast<double>(tiles) / block * panels / task_panels;
  const double turns =
      std::max(work / threads, static_cast<double>(ceil_div(tasks, threads)) - 0.5);
  const double shared = 2 * kSpreadWeights * shared_elements / (kWinogradPoints * lanes * threads);
  return task * std::max(turns, 1.0) + shared;
}

std::optional<WinogradSchedule> WinogradSchedule::of(const Product& product,
                                                     const Machine& machine) {
  if (!applies(product)) return std::nullopt;
  const Axis& down = product.axes[product.axes.size() - 2];
  const Axis& across = product.axes.back();
  WinogradSchedule trial;
  trial.tiles_down = tiles_along(down);
  trial.tiles_across = tiles_along(across);
  trial.tiles = product.rows / (down.size * across.size) * trial.tiles_down * trial.tiles_across;
  trial.panels = ceil_div(product.columns, product.panel_width);
  trial.prefetches = product.channels <= kMostChannelsToWait && down.dilation == 1 &&
                     across.dilation == 1 &&
                     product.rows > kThirdCacheElements / (product.channels + product.columns);

  // The workspace stays in proportion to the layer, so that a tight budget can still be met.
  const auto rows = static_cast<double>(product.rows);
  const double weights = 9.0 * product.channels * trial.panels * product.panel_width;
  const double most_bytes =
      kSmallWorkspaceBytes + sizeof(float) * (rows * product.columns + 4 * weights);
  constexpr double kWorthwhile = 0.85;
  double least =
      kWorthwhile * rows * weights / machine.kernels.matrix.vector_lanes / machine.pool.threads();
  std::optional<WinogradSchedule> best;
  for (const bool shares : {true, false}) {
    for (const int64_t row_tiles : {1, 2, 3, 4, 6, 9}) {
      for (int64_t parts = 1; parts < 2 * std::min<int64_t>(trial.panels, 64); parts *= 2) {
        const int64_t even = even_part(trial.tiles, row_tiles * kTileRows);
        trial.shares_weights = shares;
        trial.block_tiles = std::min(round_up(even, kTileRows), trial.tiles);
        trial.task_panels = ceil_div(trial.panels, parts);
        trial.lay_out(product, machine);
        const double cost = trial.cost(product, machine);
        if (cost >= least || trial.workspace_bytes > most_bytes ||
            trial.shared_elements > kThirdCacheElements)
          continue;
        least = cost;
        best = trial;
      }
    }
  }
  return best;
}

}  // namespace keel::core::cpu
