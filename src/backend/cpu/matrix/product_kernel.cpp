#include "backend/cpu/matrix/product_kernel.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/matrix/byte_shift.h"
#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/matrix/row_table.h"
#include "backend/cpu/matrix/schedule.h"
#include "backend/cpu/parts.h"
#include "backend/cpu/subnormals.h"
#include "base/checked.h"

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
        finisher_(
            Finisher::of(product, operands_, slab_columns_, slab_columns_, 1, machine.kernels)),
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
    ByteShift shift;
    const float* source;  // The first row of the first panel, if the weights are in panels.
    const float* b;       // The same, as the kernel takes it.
    int64_t panel_pitch;
    const float* bias;  // For each of its columns, if any.
  };

  void run_task(int64_t task, std::byte* memory) const {
    const SubnormalsScope scope(operands_.subnormals);
    const Schedule& plan = schedule_;
    const int64_t first_panel = task % plan.panel_tasks * plan.task_panels;
    const int64_t end_panel = std::min(first_panel + plan.task_panels, plan.panels);
    const int64_t first_row = task / plan.panel_tasks % plan.row_tasks * plan.task_rows;
    const int64_t matrix = task / plan.panel_tasks / plan.row_tasks;
    const RowTable rows = locator_.locate(operands_, matrix * product_.rows + first_row,
                                          std::min(plan.task_rows, product_.rows - first_row),
                                          memory + plan.slab_bytes + plan.sums_bytes);
    if (plan.sums_bytes > 0)
      locator_.point(rows.sums, memory + plan.slab_bytes, slab_columns_ * kWord, rows.count);
    const ByteShift shift =
        product_.is_integer
            ? choose_shift(product_.input_types[0], rows, plan.segments, machine_.kernels.bytes)
            : ByteShift();
    for (int64_t panel = first_panel; panel < end_panel; panel += plan.slab_panels) {
      check_cancelled();
      for (int64_t segment = 0; segment < plan.segments.count; segment += plan.slab_segments) {
        for (int64_t depth = 0; depth < plan.segments.depth; depth += plan.slab_depth) {
          Slab slab{Interval{panel, panel + plan.slab_panels}.clip(end_panel),
                    Interval{segment, segment + plan.slab_segments}.clip(plan.segments.count),
                    Interval{depth, depth + plan.slab_depth}.clip(plan.segments.depth), shift};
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
    if (product_.is_packed)
      slab.source = b + slab.panels.begin * product_.panel_pitch() + first * width;
    if (product_.is_integer) return interleave(slab, end - first, room);
    if (end == product_.taps * product_.channels && product_.finishes_in_registers &&
        operands_.bias)
      slab.bias =
          reinterpret_cast<const float*>(operands_.bias) + first_column_of(slab.panels.begin);
    if (product_.is_packed) {
      slab.panel_pitch = product_.panel_pitch();
      slab.b = slab.source;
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

  void interleave(Slab& slab, int64_t depth, float* room) const {
    const int64_t width = product_.panel_width;
    slab.b = room;
    slab.panel_pitch = depth * width;
    float* bias = room + slab.panels.size() * slab.panel_pitch;
    if (slab.shift.added() != 0) slab.bias = bias;
    for (int64_t i = 0; i < slab.panels.size(); ++i)
      machine_.kernels.bytes.interleave(room + i * slab.panel_pitch,
                                        slab.source + i * product_.panel_pitch(), depth, width,
                                        -slab.shift.added(), bias + i * width);
  }

  void multiply(const RowTable& rows, int64_t first_row, const Slab& slab) const {
    const BlockKernel kernel =
        product_.is_integer ? machine_.kernels.bytes.multiply : machine_.kernels.matrix.multiply;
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
                       .shift = slab.shift,
                       .b_pitch = width,
                       .panel_pitch = slab.panel_pitch,
                       .upcoming_pitch = product_.panel_pitch(),
                       .resumes = !is_first,
                       .ramp = is_last ? product_.ramp : RampSteps()};
    const int64_t depth = block.segments * block.depth;
    const int64_t call_rows =
        rows_for_a_call(depth, slab.panels.size() * width,
                        std::min(slab.panels.size(), schedule_.panels_per_group) == 1);

    // The next slab is prefetched evenly while this one is used.
    const int64_t to_next_slab =
        depth * width + (is_last ? (slab.panels.size() - 1) * block.upcoming_pitch : 0);
    const int64_t prefetch_step = product_.is_packed ? Prefetch::step_for(width, rows.count) : 0;

    const Interval columns{first_column_of(slab.panels.begin), first_column_of(slab.panels.end)};
    const int64_t first_group = slab.panels.begin / schedule_.panels_per_group;
    int64_t finished = 0;
    for (int64_t row = 0; row < rows.count; row += block.rows) {
      // A few rows that are left over make better tiles together with those before them.
      block.rows = rows.count - row < call_rows + kTileRows ? rows.count - row : call_rows;
      block.a = rows.a + slab.segments.begin * rows.count + row;
      // Sums that no other slab adds to take the place of those that are finished.
      float* const* sums = rows.sums + (is_first && is_last ? 0 : finished);
      block.out = finishes ? rows.out + row : sums + (row - finished);
      block.residual = is_last && finishes && operands_.residual ? rows.residual + row : nullptr;
      for (int64_t panel = 0, group = first_group, column = columns.begin; column < columns.end;) {
        const int64_t group_end = (group + 1) * product_.columns;
        const int64_t left = std::min(group_end, columns.end) - column;
        block.columns = std::min(width, left);
        block.panels = left / block.columns;
        block.first_column = finishes ? column : column - columns.begin;
        block.bias = slab.bias ? slab.bias + (column - columns.begin) : nullptr;
        block.a_shift = (group * product_.channels + slab.depth.begin) * block.a_stride;
        block.b = slab.b + panel * slab.panel_pitch;
        block.upcoming = Prefetch{reinterpret_cast<uintptr_t>(slab.source), prefetch_step}
                             .moved_by(panel * block.upcoming_pitch + to_next_slab)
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
        (*finisher_)(rows, first_row, {std::exchange(finished, done), done},
                     finishes ? nullptr : *sums, columns);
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
  return {name_of(product), ProductKernel(product, launch, machine)};
}

}  // namespace keel::core::cpu
