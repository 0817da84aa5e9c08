#include "backend/cpu/matrix/amx_schedule.h"

#include <algorithm>

#include "backend/cpu/matrix/schedule.h"
#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

constexpr int64_t kSlabWords = 160 << 10;  // A third of the L2 cache.
constexpr int64_t kMostSplitSteps = 8;
constexpr int64_t kLongestSide = 1024;  // Of a task.

// In multiply-adds of vectors.
constexpr double kMultiplyTiles = 46;
constexpr double kPackPart = 11;   // Of one row of a tile.
constexpr double kStoreSums = 12;  // A row of a tile.
constexpr double kStartTask = 2000;
// AMX is much slower on a core that has other work, so some threads end late.
constexpr double kLateTurns = 0.5;

const AmxMultiplier* multiplier_for(const Product& product, const Machine& machine) {
  const AmxKernels* amx = machine.kernels.amx;
  if (!amx || !product.is_packed || product.groups != 1 || product.matrices != 1 ||
      product.a_channel_stride != 1)
    return nullptr;
  if (product.is_integer)
    return product.input_types[0] == DType::U8 ? &amx->unsigned_bytes : &amx->signed_bytes;
  if (!product.finishes_in_registers || product.epilogue.is_strict) return nullptr;
  return machine.rounds_to_bfloat16 ? &amx->rounded_floats : &amx->split_floats;
}

}  // namespace

void AmxSchedule::lay_out(const Product& product, int64_t threads) {
  const int64_t steps = ceil_div(slab_segments * slab_depth, multiplier->step_depth);
  const int64_t line_words = steps * multiplier->parts * kAmxSide;
  column_tasks = ceil_div(product.columns, task_columns);
  tasks = column_tasks * ceil_div(product.rows, task_rows);
  slab_words = task_columns * line_words;
  row_words = kAmxBlock * line_words;
  sums_pitch = product.is_integer ? staggered(task_columns) : 0;
  sums_words = sums_pitch * (slabs > 1 ? task_rows : kAmxBlock);
  thread_bytes = round_up(
      (slab_words + row_words + sums_words) * kWord + task_rows * segments.table_bytes_per_row,
      kAlignment);
  workspace_bytes = thread_bytes * std::min(tasks, threads);

  const auto rows = static_cast<double>(task_rows);
  const auto columns = static_cast<double>(task_columns);
  const double step = kMultiplyTiles * multiplier->products() * rows * columns / kAmxTileWords +
                      kPackPart * multiplier->parts * (rows + columns);
  const double slab = steps * step + kStoreSums * rows * columns / kAmxSide;
  const double turns = ceil_div(tasks, threads) + (threads > 1 ? kLateTurns : 0);
  cost = multiplier->start_cost + (kStartTask + slabs * slab) * turns;
}

std::optional<AmxSchedule> AmxSchedule::of(const Product& product, const Machine& machine) {
  const AmxMultiplier* multiplier = multiplier_for(product, machine);
  if (!multiplier) return std::nullopt;
  AmxSchedule trial{multiplier, Segments(product)};
  const Segments& segments = trial.segments;
  const int64_t deepest =
      (multiplier->parts > 1 ? kMostSplitSteps : kMostAmxSteps) * multiplier->step_depth;
  trial.slab_depth = std::min(round_up(even_part(segments.depth, deepest), multiplier->step_depth),
                              segments.depth);
  if (trial.slab_depth == segments.depth)
    trial.slab_segments = even_part(segments.count, deepest / segments.depth);
  trial.slabs =
      ceil_div(segments.count, trial.slab_segments) * ceil_div(segments.depth, trial.slab_depth);

  // Rows come in whole strips, as do columns.
  const auto part_of = [](int64_t total, int64_t parts) {
    return round_up(ceil_div(total, parts), kAmxSide);
  };
  const int64_t threads = machine.pool.threads();
  const int64_t most_rows = std::min(kLongestSide, segments.most_rows());
  const int64_t least_down = ceil_div(product.rows, std::max(most_rows, kAmxBlock));
  const int64_t least_across = ceil_div(product.columns, kLongestSide);
  const int64_t most_across =
      std::min(ceil_div(product.columns, kAmxSide), 8 * least_across + 2 * threads);
  // Vectors are further from their peak on bytes.
  double least = direct_cost(product, machine) * (product.is_integer ? 1.4 : 1);
  std::optional<AmxSchedule> best;
  for (int64_t across = least_across; across <= most_across; across += 1 + across / 16) {
    for (int64_t down = least_down; down < least_down + 4 * threads;
         down += 1 + (down - least_down) / 16) {
      trial.task_rows = part_of(product.rows, down);
      trial.task_columns = part_of(product.columns, across);
      trial.lay_out(product, threads);
      if (trial.cost >= least || std::max(trial.slab_words, trial.sums_words) > kSlabWords ||
          trial.workspace_bytes > most_workspace_bytes(product, machine))
        continue;
      least = trial.cost;
      best = trial;
    }
  }
  return best;
}

}  // namespace keel::core::cpu
