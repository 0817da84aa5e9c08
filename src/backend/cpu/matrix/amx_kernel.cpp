#include "backend/cpu/matrix/amx_kernel.h"

#include <array>
#include <atomic>

#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/matrix/product_kernel.h"
#include "backend/cpu/parts.h"
#include "backend/cpu/subnormals.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// Tiles that stay configured slow every switch of threads.
class ConfiguredTiles {
 public:
  explicit ConfiguredTiles(const AmxKernels& kernels) : kernels_(kernels) { kernels.configure(); }
  ConfiguredTiles(const ConfiguredTiles&) = delete;
  ConfiguredTiles& operator=(const ConfiguredTiles&) = delete;
  ~ConfiguredTiles() { kernels_.release(); }

 private:
  const AmxKernels& kernels_;
};

class AmxKernel {
 public:
  AmxKernel(const Product& product, const AmxSchedule& schedule, const Launch& launch,
            Machine& machine)
      : machine_(machine),
        product_(product),
        plan_(schedule),
        locator_(product, machine.kernels.move),
        operands_(product, launch),
        finisher_(Finisher::of(product, operands_, plan_.task_columns, plan_.sums_pitch, 1,
                               machine.kernels)),
        workspace_(launch.workspace) {
    ensure(launch.workspace_bytes >= plan_.workspace_bytes, "a product has its workspace");
  }

  // Whether all the sums are finite.
  bool operator()() const {
    std::atomic<bool> is_finite = true;
    machine_.pool.run(plan_.tasks, [&](int64_t task, int thread_index) {
      if (!run_task(task, workspace_ + thread_index * plan_.thread_bytes)) is_finite = false;
    });
    return is_finite;
  }

 private:
  struct Task {
    int64_t first_row;
    Interval columns;
    float* weights;
    float* packed_rows;
    float* sums;
    RowTable rows;
  };

  bool run_task(int64_t index, std::byte* memory) const {
    const int64_t column = index % plan_.column_tasks * plan_.task_columns;
    Task task{index / plan_.column_tasks * plan_.task_rows,
              Interval{column, column + plan_.task_columns}.clip(product_.columns),
              reinterpret_cast<float*>(memory)};
    task.packed_rows = task.weights + plan_.slab_words;
    task.sums = task.packed_rows + plan_.row_words;
    task.rows = locator_.locate(operands_, task.first_row,
                                std::min(plan_.task_rows, product_.rows - task.first_row),
                                reinterpret_cast<std::byte*>(task.sums + plan_.sums_words));
    const SubnormalsScope scope(operands_.subnormals);
    const ConfiguredTiles tiles(*machine_.kernels.amx);
    const Segments& segments = plan_.segments;
    bool is_finite = true;
    for (int64_t segment = 0; segment < segments.count; segment += plan_.slab_segments)
      for (int64_t depth = 0; depth < segments.depth; depth += plan_.slab_depth)
        is_finite &=
            multiply(task, Interval{segment, segment + plan_.slab_segments}.clip(segments.count),
                     Interval{depth, depth + plan_.slab_depth}.clip(segments.depth));
    return is_finite;
  }

  // The next slab of these panels, or after their last the first of the panels beside them.
  static Upcoming weights_after(const AmxWeights& slab, int64_t depth_done, int64_t all_depth) {
    const int64_t first = slab.columns.begin / slab.panel_width;
    const int64_t panels = ceil_div(slab.columns.end, slab.panel_width) - first;
    const int64_t row_bytes = slab.panel_width * kWord;
    const int64_t pitch = slab.panel_pitch * kWord;
    const int64_t onward = depth_done < all_depth
                               ? slab.depth * row_bytes
                               : panels * pitch - (all_depth - slab.depth) * row_bytes;
    return {reinterpret_cast<uintptr_t>(slab.first_panel) + first * pitch + onward, panels, pitch,
            slab.depth * row_bytes};
  }

  // Only the rows of a matrix or of a pointwise layer are not in the cache already.
  Upcoming rows_after(const ProductBlock& block, int64_t rows_left) const {
    if (product_.taps > 1 || rows_left == 0) return {};
    const Product::Axis& last = product_.axes.back();
    return {reinterpret_cast<uintptr_t>(block.a[block.rows]) + block.a_shift * kWord,
            std::min(rows_left, kAmxBlock),
            std::min(last.step, last.input_size) * last.a_stride * kWord, block.depth * kWord,
            Upcoming::kLine};
  }

  bool multiply(const Task& task, Interval segments, Interval depth) const {
    check_cancelled();
    const RowTable& rows = task.rows;
    const int64_t first = segments.begin * plan_.segments.depth + depth.begin;
    const int64_t all_depth = plan_.segments.count * plan_.segments.depth;
    const AmxWeights slab{operands_.b + first * product_.panel_width, product_.panel_width,
                          product_.panel_pitch(), task.columns, segments.size() * depth.size()};
    const bool is_last = first + slab.depth == all_depth;
    plan_.multiplier->pack_weights(task.weights, slab);

    std::array<Upcoming, 2> upcoming{weights_after(slab, first + slab.depth, all_depth)};
    const int64_t steps = ceil_div(slab.depth, plan_.multiplier->step_depth) *
                          ceil_div(task.columns.size(), kAmxBlock) *
                          ceil_div(rows.count, kAmxBlock);
    upcoming[0].share = ceil_div(upcoming[0].length, steps);
    const auto* bias = reinterpret_cast<const float*>(operands_.bias);
    AmxBlock amx{{.columns = task.columns.size(),
                  .a_pitch = rows.count,
                  .a_shift = depth.begin,
                  .segments = segments.size(),
                  .depth = depth.size(),
                  .b = task.weights,
                  .first_column = task.columns.begin,
                  .resumes = first > 0,
                  .bias = bias && is_last ? bias + task.columns.begin : nullptr,
                  .ramp = is_last ? product_.ramp : RampSteps()},
                 task.packed_rows,
                 task.sums,
                 plan_.sums_pitch,
                 upcoming};
    ProductBlock& block = amx.product;
    bool is_finite = true;
    for (int64_t row = 0; row < rows.count; row += kAmxBlock) {
      block.rows = std::min(kAmxBlock, rows.count - row);
      block.a = rows.a + segments.begin * rows.count + row;
      block.out = rows.out + row;
      block.residual = is_last && operands_.residual ? rows.residual + row : nullptr;
      if (plan_.slabs > 1) amx.sums = task.sums + row * plan_.sums_pitch;
      upcoming[1] = rows_after(block, rows.count - row - block.rows);
      is_finite &= plan_.multiplier->multiply(amx);
      if (is_last && finisher_)
        (*finisher_)(rows, task.first_row, {row, row + block.rows}, amx.sums, task.columns);
    }
    return is_finite;
  }

  Machine& machine_;
  Product product_;
  AmxSchedule plan_;
  RowLocator locator_;
  ProductOperands operands_;
  std::optional<Finisher> finisher_;
  std::byte* workspace_;
};

}  // namespace

HostBackend::Kernel amx_kernel(const Product& product, const AmxSchedule& schedule,
                               const Launch& launch, Machine& machine) {
  const AmxKernel fast(product, schedule, launch, machine);
  const std::string name = "amx " + name_of(product);
  if (product.is_integer) return {name, [fast] { fast(); }};
  return {name, [fast, direct = product_kernel(product, launch, machine).run] {
            if (!fast()) direct();
          }};
}

}  // namespace keel::core::cpu
