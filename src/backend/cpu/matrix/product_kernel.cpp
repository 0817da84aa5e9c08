#include "backend/cpu/matrix/product_kernel.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/matrix/row_table.h"
#include "backend/cpu/matrix/schedule.h"
#include "backend/cpu/parts.h"
#include "base/checked.h"
#include "graph/primitives/conv.h"

namespace keel::core::cpu {
namespace {

// So many that a call costs little, while their inputs and their sums stay in the first cache.
int64_t rows_for_a_call(int64_t depth, int64_t columns, bool takes_one_panel) {
  const int64_t fitting =
      Finisher::kBlockElements / std::max(depth, columns) / kEvenRows * kEvenRows;
  return std::max(fitting, takes_one_panel ? kEvenRows : kEvenRows / 2);
}

class ProductKernel {
 public:
  ProductKernel(const Product& product, const Launch& launch, Machine& machine)
      : machine_(machine),
        product_(product),
        schedule_(product, machine),
        locator_(product, machine.kernels.move),
        operands_(product, launch),
        slab_columns_(schedule_.slab_panels * product.panel_width),
        finisher_(Finisher::of(product, operands_, slab_columns_, 1, machine.kernels)),
        workspace_(launch.workspace) {
    ensure(launch.workspace_bytes >= schedule_.workspace_bytes, "a product has its workspace");
  }

  void operator()() const {
    machine_.pool.run(schedule_.tasks, [this](int64_t task, int thread_index) {
      run_task(task, workspace_ + thread_index * schedule_.thread_bytes);
    });
  }

 private:
  struct Slab {
    Interval panels;
    Interval segments;
    Interval depth;  // Within each segment.
    const float* b;  // The first row of the first panel.
    int64_t panel_pitch;
    const float* start;  // For each of its columns, if any.
  };

  void run_task(int64_t task, std::byte* memory) const {
    const Schedule& plan = schedule_;
    const int64_t first_panel = task % plan.panel_tasks * plan.task_panels;
    const int64_t end_panel = std::min(first_panel + plan.task_panels, plan.panels);
    const int64_t first_row = task / plan.panel_tasks % plan.row_tasks * plan.task_rows;
    const int64_t matrix = task / plan.panel_tasks / plan.row_tasks;
    const RowTable rows = locator_.locate(operands_, matrix * product_.rows + first_row,
                                          std::min(plan.task_rows, product_.rows - first_row),
                                          memory + plan.slab_bytes + plan.sums_bytes);
    for (int64_t panel = first_panel; panel < end_panel; panel += plan.slab_panels) {
      check_cancelled();
      if (plan.sums_bytes > 0)
        locator_.point(rows.sums, memory + plan.slab_bytes, slab_columns_ * kWord, rows.count);
      for (int64_t segment = 0; segment < plan.segments.count; segment += plan.slab_segments) {
        for (int64_t depth = 0; depth < plan.segments.depth; depth += plan.slab_depth) {
          Slab slab{Interval{panel, panel + plan.slab_panels}.clip(end_panel),
                    Interval{segment, segment + plan.slab_segments}.clip(plan.segments.count),
                    Interval{depth, depth + plan.slab_depth}.clip(plan.segments.depth)};
          fetch(slab, operands_.b + rows.b_offset, reinterpret_cast<float*>(memory));
          multiply(rows, first_row, slab);
        }
      }
    }
  }

  int64_t first_column_of(int64_t panel) const {
    return panel / schedule_.panels_per_group * product_.columns +
           panel % schedule_.panels_per_group * product_.panel_width;
  }

  // Points the slab at its weights, after packing them into `room` if they are not in panels.
  void fetch(Slab& slab, const float* b, float* room) const {
    const int64_t width = product_.panel_width;
    const int64_t first = slab.segments.begin * schedule_.segments.depth + slab.depth.begin;
    const int64_t end = first + slab.segments.size() * slab.depth.size();
    if (product_.is_integer) return interleave(slab, {first, end}, room);
    if (first == 0 && product_.finishes_in_registers && operands_.bias)
      slab.start =
          reinterpret_cast<const float*>(operands_.bias) + first_column_of(slab.panels.begin);
    if (product_.is_packed) {
      slab.panel_pitch = product_.b_column_stride;
      slab.b = b + slab.panels.begin * slab.panel_pitch + first * width;
      return;
    }
    slab.b = room;
    slab.panel_pitch = (end - first) * width;
    const auto copy = machine_.kernels.move.of(DType::F32).copy;
    for (int64_t panel = slab.panels.begin; panel < slab.panels.end; ++panel) {
      const Interval columns{first_column_of(panel), first_column_of(panel + 1)};
      if (columns.size() < width) std::fill_n(room, slab.panel_pitch, 0.0F);
      for (int64_t k = first; k < end;) {
        const int64_t channel = k % product_.channels;
        const int64_t count = std::min(end - k, product_.channels - channel);
        const float* from = b + product_.tap_offset(k / product_.channels) +
                            channel * product_.b_channel_stride +
                            columns.begin * product_.b_column_stride;
        copy({room, width, 1},
             {const_cast<float*>(from), product_.b_channel_stride, product_.b_column_stride}, count,
             columns.size());
        room += count * width;
        k += count;
      }
    }
  }

  bool is_flipped() const { return product_.input_types[0] == machine_.kernels.bytes.flipped; }

  void interleave(Slab& slab, Interval depth, float* room) const {
    const int64_t width = product_.panel_width;
    const auto* bytes = reinterpret_cast<const int8_t*>(operands_.b) + 4 * depth.begin * width;
    slab.b = room;
    const bool widens = machine_.kernels.bytes.widens;
    slab.panel_pitch = (widens ? 2 : 1) * depth.size() * width;
    float* start = room + slab.panels.size() * slab.panel_pitch;
    if (is_flipped() && !widens) slab.start = start;
    for (int64_t i = 0; i < slab.panels.size(); ++i)
      machine_.kernels.bytes.interleave(room + i * slab.panel_pitch,
                                        bytes + (slab.panels.begin + i) * product_.b_column_stride,
                                        depth.size(), width, start + i * width);
  }

  BlockKernel block_kernel() const {
    const Kernels& kernels = machine_.kernels;
    if (!product_.is_integer) return kernels.matrix.multiply;
    return is_flipped() ? kernels.bytes.multiply_flipped : kernels.bytes.multiply;
  }

  void multiply(const RowTable& rows, int64_t first_row, const Slab& slab) const {
    const BlockKernel kernel = block_kernel();
    const bool finishes = product_.finishes_in_registers;
    const bool is_first = slab.segments.begin == 0 && slab.depth.begin == 0;
    const bool is_last =
        slab.segments.end == schedule_.segments.count && slab.depth.end == schedule_.segments.depth;
    const int64_t width = product_.panel_width;
    ProductBlock block{.a_pitch = rows.count,
                       .a_stride = product_.a_channel_stride,
                       .segments = slab.segments.size(),
                       .depth = slab.depth.size(),
                       .padding = product_.is_integer ? nullptr : locator_.padding(),
                       .b_pitch = width,
                       .panel_pitch = slab.panel_pitch,
                       .resumes = !is_first,
                       .ramp = is_last ? product_.ramp : RampSteps()};
    const int64_t depth = block.segments * block.depth;
    const int64_t call_rows =
        rows_for_a_call(depth, slab.panels.size() * width,
                        std::min(slab.panels.size(), schedule_.panels_per_group) == 1);

    // The next slab is prefetched evenly while this one is used.
    const int64_t to_next_slab =
        depth * width + (is_last ? (slab.panels.size() - 1) * slab.panel_pitch : 0);
    const int64_t prefetch_step =
        schedule_.slab_bytes == 0 ? Prefetch::step_for(width, rows.count) : 0;

    const Interval columns{first_column_of(slab.panels.begin), first_column_of(slab.panels.end)};
    const int64_t first_group = slab.panels.begin / schedule_.panels_per_group;
    int64_t finished = 0;
    for (int64_t row = 0; row < rows.count; row += block.rows) {
      // A few rows that are left over make better tiles together with those before them.
      block.rows = rows.count - row < call_rows + kTileRows ? rows.count - row : call_rows;
      block.a = rows.a + slab.segments.begin * rows.count + row;
      block.out = (finishes ? rows.out : rows.sums) + row;
      block.residual = is_last && finishes && operands_.residual ? rows.residual + row : nullptr;
      for (int64_t panel = 0, group = first_group, column = columns.begin; column < columns.end;) {
        const int64_t group_end = (group + 1) * product_.columns;
        const int64_t left = std::min(group_end, columns.end) - column;
        block.columns = std::min(width, left);
        block.panels = left / block.columns;
        block.first_column = finishes ? column : column - columns.begin;
        block.bias = slab.start ? slab.start + (column - columns.begin) : nullptr;
        block.a_shift = (group * product_.channels + slab.depth.begin) * block.a_stride;
        block.b = slab.b + panel * slab.panel_pitch;
        block.upcoming = Prefetch{reinterpret_cast<uintptr_t>(block.b), prefetch_step}
                             .moved_by(to_next_slab)
                             .after(row, depth);
        kernel(block);
        panel += block.panels;
        column += block.panels * block.columns;
        group += column == group_end;
      }
      if (!is_last || !finisher_) continue;
      const int64_t done = row + block.rows;
      if (done == rows.count ||
          (done + call_rows - finished) * columns.size() > Finisher::kBlockElements)
        finish(rows, first_row, {std::exchange(finished, done), done}, columns);
    }
  }

  void finish(const RowTable& rows, int64_t first_row, Interval which, Interval columns) const {
    const int64_t line = product_.axes.back().size;
    for (int64_t row = which.begin, count = 0; row < which.end; row += count) {
      count = std::min(which.end - row, line - (first_row + row) % line);
      const void* residual = operands_.residual ? rows.residual[row] : nullptr;
      (*finisher_)(
          {product_.finishes_in_registers ? nullptr : rows.sums[row],
           static_cast<const std::byte*>(residual), reinterpret_cast<std::byte*>(rows.out[row])},
          count, columns);
    }
  }

  Machine& machine_;
  Product product_;
  Schedule schedule_;
  RowLocator locator_;
  ProductOperands operands_;
  int64_t slab_columns_;
  std::optional<Finisher> finisher_;
  std::byte* workspace_;
};

}  // namespace

HostBackend::Kernel product_kernel(const Product& product, const Launch& launch, Machine& machine) {
  const char* name = launch.step->node->as<Conv>() ? "conv" : "matmul";
  return {format("{}{}", name, product.is_integer ? " int8" : ""),
          ProductKernel(product, launch, machine)};
}

}  // namespace keel::core::cpu
