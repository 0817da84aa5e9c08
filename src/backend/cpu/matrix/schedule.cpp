#include "backend/cpu/matrix/schedule.h"

#include <algorithm>

#include "backend/cpu/parts.h"
#include "base/checked.h"
#include "plan/backend.h"

namespace keel::core::cpu {
namespace {

constexpr int64_t kSlabElements = 64 << 10;
constexpr int64_t kDeepestSlab = 1024;
// Enough rows to hide the time that a slab takes to arrive.
constexpr int64_t kMostTaskRows = 240;
// Below this, threads would each wait for the same slabs, so they take different panels.
constexpr int64_t kFewTaskRows = 48;

}  // namespace

double direct_cost(const Product& product, const Machine& machine) {
  const int64_t columns = product.groups * round_up(product.columns, product.panel_width);
  return static_cast<double>(product.rows) * product.taps * product.channels * columns /
         machine.kernels.matrix.vector_lanes / machine.pool.threads();
}

double most_workspace_bytes(const Product& product, const Machine& machine) {
  constexpr double kSmallBytes = 512 << 10;
  constexpr double kThreadBytes = 256 << 10;
  const auto columns = static_cast<double>(product.groups * product.columns);
  const double result = kWord * columns * product.rows;
  const double weights = kWord * columns * product.taps * product.channels;
  const double for_threads = std::min(kThreadBytes * machine.pool.threads(), 8 * result);
  return std::max(kSmallBytes, for_threads) + result + 4 * weights;
}

Schedule::Schedule(const Product& product, const Machine& machine) : segments(product) {
  panels_per_group = ceil_div(product.columns, product.panel_width);
  panels = panels_per_group * product.groups;
  const int64_t deepest = product.is_integer ? kDeepestByteBlock : kDeepestSlab;
  slab_depth = even_part(segments.depth, deepest);
  slab_segments = slab_depth < segments.depth ? 1 : even_part(segments.count, deepest / slab_depth);

  const int64_t vectors = panels * product.panel_width / machine.kernels.matrix.vector_lanes;
  const int64_t depth = segments.count * segments.depth;
  const double cost = static_cast<double>(product.matrices * product.rows) * depth * vectors;
  const int64_t wanted = ceil_div(machine.tasks_for(cost), product.matrices);
  // Threads share out the larger of the two operands, and each reads all of the smaller.
  const bool weights_are_larger = panels * product.panel_width * product.taps > product.rows;
  const int64_t most_rows =
      std::min(kMostTaskRows * (weights_are_larger ? 2 : 1), segments.most_rows());
  const int64_t row_parts =
      weights_are_larger
          ? ceil_div(wanted, panels)
          : std::max(std::min(wanted, product.rows / kFewTaskRows), ceil_div(wanted, panels));
  task_rows = even_part(product.rows, std::min(most_rows, ceil_div(product.rows, row_parts)));
  task_rows = std::min(round_up(task_rows, task_rows > 4 * kEvenRows ? kEvenRows : kTileRows),
                       product.rows);
  row_tasks = ceil_div(product.rows, task_rows);
  task_panels = ceil_div(panels, ceil_div(wanted, row_tasks));
  panel_tasks = ceil_div(panels, task_panels);
  tasks = product.matrices * row_tasks * panel_tasks;

  const int64_t panel_elements = slab_segments * slab_depth * product.panel_width;
  const int64_t panel_sums = product.finishes_in_registers ? 0 : task_rows * product.panel_width;
  slab_panels = even_part(task_panels, kSlabElements / (panel_elements + panel_sums));
  // Each panel of bytes also has a bias.
  if (product.is_integer) slab_bytes = slab_panels * (panel_elements + product.panel_width) * kWord;
  if (!product.is_packed) slab_bytes = slab_panels * panel_elements * kWord;
  sums_bytes = slab_panels * panel_sums * kWord;
  thread_bytes = round_up(
      slab_bytes + sums_bytes + checked_mul(task_rows, segments.table_bytes_per_row), kAlignment);
  workspace_bytes = checked_mul(thread_bytes, std::min<int64_t>(tasks, machine.pool.threads()));
}

}  // namespace keel::core::cpu
