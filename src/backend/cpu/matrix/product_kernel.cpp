#include "backend/cpu/matrix/product_kernel.h"

#include <algorithm>

#include "backend/cpu/matrix/row_table.h"
#include "backend/cpu/matrix/schedule.h"
#include "graph/primitives/conv.h"

namespace keel::core::cpu {
namespace {

class ProductKernel {
 public:
  ProductKernel(const Product& product, const Launch& launch, Machine& machine)
      : machine_(machine),
        product_(product),
        schedule_(product, machine),
        locator_(product, machine.kernels.move),
        workspace_(launch.workspace) {
    ensure(launch.workspace_bytes >= schedule_.workspace_bytes, "a product has its workspace");
    const auto input = [&](size_t which) {
      return reinterpret_cast<const float*>(launch.inputs[which]) +
             product.problem.in[which].offset;
    };
    const Epilogue& epilogue = *product.epilogue;
    operands_ = {input(0), input(1), epilogue.bias ? input(Epilogue::kBiasInput) : nullptr,
                 epilogue.residual ? input(epilogue.residual_input()) : nullptr,
                 reinterpret_cast<float*>(launch.output) + product.problem.out.offset};
  }

  void operator()() const {
    machine_.pool.run(schedule_.tasks, [this](int64_t task, int seat) {
      run_task(task, workspace_ + seat * schedule_.thread_bytes);
    });
  }

 private:
  struct Slab {
    Interval panels;
    Interval segments;
    Interval depth;  // Within each segment.
    const float* b;  // The first row of the first panel.
    int64_t panel_pitch;
  };

  void run_task(int64_t task, std::byte* memory) const {
    const Schedule& plan = schedule_;
    const int64_t first_panel = task % plan.panel_tasks * plan.task_panels;
    const int64_t end_panel = std::min(first_panel + plan.task_panels, plan.panels);
    const int64_t first_row = task / plan.panel_tasks % plan.row_tasks * plan.task_rows;
    const int64_t matrix = task / plan.panel_tasks / plan.row_tasks;
    const RowTable rows = locator_.locate(operands_, matrix * product_.rows + first_row,
                                          std::min(plan.task_rows, product_.rows - first_row),
                                          memory + plan.slab_bytes);
    for (int64_t panel = first_panel; panel < end_panel; panel += plan.slab_panels) {
      check_cancelled();
      for (int64_t segment = 0; segment < plan.segments.count; segment += plan.slab_segments) {
        for (int64_t depth = 0; depth < plan.segments.depth; depth += plan.slab_depth) {
          Slab slab{Interval{panel, panel + plan.slab_panels}.clip(end_panel),
                    Interval{segment, segment + plan.slab_segments}.clip(plan.segments.count),
                    Interval{depth, depth + plan.slab_depth}.clip(plan.segments.depth)};
          fetch(slab, operands_.b + rows.b_offset, reinterpret_cast<float*>(memory));
          multiply(rows, slab);
        }
      }
    }
  }

  int64_t first_column_of(int64_t panel) const {
    return panel / schedule_.panels_per_group * product_.columns +
           panel % schedule_.panels_per_group * product_.panel_width;
  }

  int64_t tap_offset(int64_t tap) const {
    int64_t offset = 0;
    for (auto axis = product_.axes.rbegin(); tap > 0; tap /= axis->taps, ++axis)
      offset += tap % axis->taps * axis->b_tap_stride;
    return offset;
  }

  // Points the slab at its weights, after packing them into `room` if they are not in panels.
  void fetch(Slab& slab, const float* b, float* room) const {
    const int64_t width = product_.panel_width;
    const int64_t first = slab.segments.begin * schedule_.segments.depth + slab.depth.begin;
    const int64_t end = first + slab.segments.size() * slab.depth.size();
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
        const float* from = b + tap_offset(k / product_.channels) +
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

  void multiply(const RowTable& rows, const Slab& slab) const {
    const MatrixKernels& kernels = machine_.kernels.matrix;
    const auto kernel = product_.is_depthwise ? kernels.multiply_depthwise : kernels.multiply;
    const bool is_first = slab.segments.begin == 0 && slab.depth.begin == 0;
    const bool is_last =
        slab.segments.end == schedule_.segments.count && slab.depth.end == schedule_.segments.depth;
    const Ramp& ramp = product_.ramp;
    ProductTile tile{.a_pitch = rows.count,
                     .a_stride = product_.a_channel_stride,
                     .segments = slab.segments.size(),
                     .depth = slab.depth.size(),
                     .b_pitch = product_.panel_width,
                     .resumes = !is_first,
                     .bias = is_first ? operands_.bias : nullptr,
                     .leaks = is_last && ramp.slope != 1,
                     .clamps = is_last && ramp != Ramp{.slope = ramp.slope},
                     .slope = ramp.slope,
                     .low = ramp.low,
                     .high = ramp.high};

    // Each of the first tiles prefetches its share of the next slab.
    const int64_t panel_elements = tile.segments * tile.depth * product_.panel_width;
    const int64_t share = tile.segments * tile.depth * kernels.vector_lanes;
    const int64_t to_next_slab =
        is_last ? (slab.panels.size() - 1) * slab.panel_pitch + panel_elements : panel_elements;
    int64_t prefetched = product_.is_packed ? 0 : panel_elements;

    const int64_t first_column = first_column_of(slab.panels.begin);
    const int64_t first_group = slab.panels.begin / schedule_.panels_per_group;
    for (int64_t row = 0; row < rows.count; row += kTileRows, prefetched += share) {
      tile.rows = std::min(kTileRows, rows.count - row);
      tile.a = rows.a + slab.segments.begin * rows.count + row;
      tile.out = rows.out + row;
      tile.residual = is_last && operands_.residual ? rows.residual + row : nullptr;
      tile.first_column = first_column;
      const int64_t ahead = prefetched < panel_elements ? to_next_slab + prefetched : 0;
      for (int64_t panel = 0, group = first_group; panel < slab.panels.size(); ++panel) {
        const int64_t group_end = (group + 1) * product_.columns;
        tile.columns = std::min(product_.panel_width, group_end - tile.first_column);
        tile.a_shift = product_.is_depthwise
                           ? tile.first_column
                           : (group * product_.channels + slab.depth.begin) * tile.a_stride;
        tile.b = slab.b + panel * slab.panel_pitch;
        tile.upcoming = reinterpret_cast<uintptr_t>(tile.b) + ahead * sizeof(float);
        kernel(tile);
        tile.first_column += tile.columns;
        group += tile.first_column == group_end;
      }
    }
  }

  Machine& machine_;
  Product product_;
  Schedule schedule_;
  RowLocator locator_;
  ProductOperands operands_;
  std::byte* workspace_;
};

}  // namespace

HostBackend::Kernel product_kernel(const Product& product, const Launch& launch, Machine& machine) {
  const char* name = launch.step->node->as<Conv>() ? "conv" : "matmul";
  return {product.is_depthwise ? "depthwise" : name, ProductKernel(product, launch, machine)};
}

}  // namespace keel::core::cpu
