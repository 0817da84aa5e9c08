#include "backend/cpu/matrix/winograd_kernel.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/matrix/product_kernel.h"
#include "backend/cpu/parts.h"
#include "backend/cpu/simd/upcoming.h"
#include "backend/cpu/subnormals.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

// A tile along one axis.
struct Stretch {
  int64_t origin;   // Its first output.
  Interval inputs;  // Those that exist.
  Interval outputs;

  Stretch(const Axis& axis, int64_t tile) {
    const int64_t apart = axis.dilation;
    const int64_t length = winograd_outputs(axis.taps);
    const auto steps = [&](int64_t distance) {
      return apart == 1 ? distance : ceil_div(distance, apart);
    };
    origin = apart == 1 ? tile * length : tile / apart * apart * length + tile % apart;
    const int64_t first = origin - axis.before;
    inputs =
        Interval{steps(-first), steps(axis.input_size - first)}.clip(winograd_points(axis.taps));
    outputs = Interval{0, steps(axis.size - origin)}.clip(length);
  }
};

// A bit `8 * y + x` for each pixel.
uint64_t bits_of(Interval ys, Interval xs) {
  if (ys.size() == 0) return 0;
  constexpr uint64_t kFirstColumn = 0x0101010101010101;
  const uint64_t line = (uint64_t{1} << xs.end) - (uint64_t{1} << xs.begin);
  return (kFirstColumn >> 8 * (8 - ys.size()) << 8 * ys.begin) * line;
}

class WinogradKernel {
 public:
  WinogradKernel(const Product& product, const WinogradSchedule& schedule, const Launch& launch,
                 Machine& machine)
      : machine_(machine),
        product_(product),
        plan_(schedule),
        operands_(product, launch),
        finisher_(Finisher::of(product, operands_, schedule.collected_panels * product.panel_width,
                               0, schedule.across.dilation, machine.kernels)),
        workspace_(reinterpret_cast<float*>(launch.workspace)) {
    ensure(launch.workspace_bytes >= plan_.workspace_bytes, "a convolution has its workspace");
  }

  // Whether all the results are finite.
  bool operator()() const {
    if (plan_.shares_weights) spread_all_weights();
    std::atomic<bool> is_finite = true;
    machine_.pool.run(plan_.tasks, [&](int64_t task, int thread_index) {
      if (!run_task(task,
                    workspace_ + plan_.shared_elements + thread_index * plan_.thread_elements))
        is_finite = false;
    });
    return is_finite;
  }

 private:
  // Packed panels fill each of several groups exactly.
  int64_t all_columns() const { return product_.groups * product_.columns; }

  float* shared_weights(int64_t panel) const {
    return workspace_ + panel * plan_.points * plan_.weights_pitch;
  }

  void spread_weights(int64_t panel, Interval channels, float* to) const {
    const int64_t width = product_.panel_width;
    plan_.transforms->spread_weights(
        operands_.b + panel * product_.b_column_stride + channels.begin * width,
        product_.channels * width, channels.size() * width, {to, plan_.weights_pitch});
  }

  void spread_all_weights() const {
    constexpr int64_t kChannels = 32;
    const int64_t parts = ceil_div(product_.channels, kChannels);
    machine_.pool.run(plan_.panels * parts, [&](int64_t task, int) {
      const SubnormalsScope scope(operands_.subnormals);
      const int64_t first = task % parts * kChannels;
      spread_weights(task / parts, Interval{first, first + kChannels}.clip(product_.channels),
                     shared_weights(task / parts) + first * product_.panel_width);
    });
  }

  // Calls visit(index in the block, image, down, across).
  template <typename Visit>
  void for_each_tile(Interval block, const Visit& visit) const {
    int64_t line = block.begin / plan_.tiles_across;
    int64_t x = block.begin % plan_.tiles_across;
    for (int64_t i = 0; i < block.size(); ++line, x = 0) {
      const int64_t image = line / plan_.tiles_down;
      const Stretch down(plan_.down, line % plan_.tiles_down);
      for (; i < block.size() && x < plan_.tiles_across; ++i, ++x)
        visit(i, image, down, Stretch(plan_.across, x));
    }
  }

  int64_t offset(int64_t Axis::* stride, int64_t image, int64_t y, int64_t x) const {
    return image * plan_.images.*stride + y * plan_.down.*stride + x * plan_.across.*stride;
  }

  void locate(Interval block, WinogradTile* tiles) const {
    for_each_tile(block, [&](int64_t i, int64_t image, const Stretch& y, const Stretch& x) {
      tiles[i] = {offset(&Axis::a_stride, image, y.origin - plan_.down.before,
                         x.origin - plan_.across.before),
                  offset(&Axis::out_stride, image, y.origin, x.origin),
                  offset(&Axis::residual_stride, image, y.origin, x.origin),
                  bits_of(y.inputs, x.inputs), bits_of(y.outputs, x.outputs)};
    });
  }

  WinogradImage image_of(const void* data, int64_t Axis::* stride, int64_t channel) const {
    if (!data) return {};
    return {static_cast<float*>(const_cast<void*>(data)) + channel,
            plan_.down.dilation * plan_.down.*stride, plan_.across.dilation * plan_.across.*stride};
  }

  WinogradResult result_of(Interval columns) const {
    const auto* bias = reinterpret_cast<const float*>(operands_.bias);
    return {image_of(operands_.out, &Axis::out_stride, columns.begin), columns.size(),
            bias ? bias + columns.begin : nullptr,
            image_of(operands_.residual, &Axis::residual_stride, columns.begin), product_.ramp};
  }

  // Neighbouring tiles are finished together, a line at a time.
  void finish(Interval block, Interval columns) const {
    int64_t count = 0;
    for_each_tile(block, [&](int64_t i, int64_t image, const Stretch& y, const Stretch& x) {
      const int64_t first = x.origin - count;
      count += x.outputs.size();
      if (plan_.across.dilation == 1 && i + 1 < block.size() && first + count < plan_.across.size)
        return;
      for (int64_t line = 0; line < y.outputs.size() && count > 0; ++line) {
        const int64_t at =
            offset(&Axis::out_stride, image, y.origin + line * plan_.down.dilation, first);
        (*finisher_)({.out = operands_.out + at * sizeof(float)}, count, columns);
      }
      count = 0;
    });
  }

  // Some lines of an operand under a block, as far as its first row of tiles goes.
  Upcoming under(int64_t first_tile, const void* data, int64_t Axis::* stride,
                 int64_t lines) const {
    if (!plan_.prefetches || first_tile >= plan_.tiles) return {};
    const int64_t row = first_tile / plan_.tiles_across;
    const int64_t tile_width = winograd_outputs(plan_.across.taps);
    const int64_t x = first_tile % plan_.tiles_across * tile_width;
    const int64_t y = row % plan_.tiles_down * winograd_outputs(plan_.down.taps);
    const int64_t corner = offset(stride, row / plan_.tiles_down, y, x);
    const int64_t length = std::min(plan_.block_tiles * tile_width, plan_.across.size - x) *
                           plan_.across.*stride * kWord;
    return {reinterpret_cast<uintptr_t>(data) + corner * kWord, lines, plan_.down.*stride * kWord,
            length, ceil_div(length, plan_.task_panels * plan_.points / points_for_a_call())};
  }

  int64_t points_for_a_call() const {
    return winograd_points(std::max(plan_.down.taps, plan_.across.taps));
  }

  struct Task {
    Interval block;
    Transformed inputs;
    Transformed sums;
    float* own_weights;
    std::array<Upcoming, 2> upcoming;
  };

  void multiply(Task& task, int64_t panel, float* sums) const {
    const int64_t width = product_.panel_width;
    DenseProduct product{.b_pitch = width,
                         .out_pitch = task.sums.row_pitch,
                         .rows = task.block.size(),
                         .columns = std::min(width, all_columns() - panel * width),
                         .upcoming = {.step = Prefetch::step_for(width, task.block.size())},
                         .count = points_for_a_call(),
                         .a_step = plan_.inputs_pitch,
                         .b_step = plan_.weights_pitch,
                         .out_step = plan_.sums_pitch};
    float* inputs = task.inputs.data + panel * width / product_.columns * product_.channels;
    const float* weights = plan_.shares_weights ? shared_weights(panel) : task.own_weights;
    for (int64_t first = 0; first < product_.channels; first += plan_.chunk_channels) {
      const Interval chunk = Interval{first, first + plan_.chunk_channels}.clip(product_.channels);
      if (!plan_.shares_weights) spread_weights(panel, chunk, task.own_weights);
      product.depth = chunk.size();
      product.resumes = first > 0;
      for (int64_t point = 0; point < plan_.points; point += product.count) {
        for (Upcoming& each : task.upcoming) each.fetch_share();
        product.a = {inputs + point * product.a_step + first, task.inputs.row_pitch, 1};
        product.b = weights + point * product.b_step;
        product.out = sums + point * product.out_step;
        product.upcoming.address = reinterpret_cast<uintptr_t>(product.b + product.b_step);
        machine_.kernels.matrix.multiply_dense(product);
      }
    }
  }

  bool run_task(int64_t index, float* memory) const {
    const SubnormalsScope scope(operands_.subnormals);
    const int64_t width = product_.panel_width;
    const int64_t first_tile = index / plan_.panel_tasks * plan_.block_tiles;
    const int64_t first_panel = index % plan_.panel_tasks * plan_.task_panels;
    const int64_t end_panel = std::min(first_panel + plan_.task_panels, plan_.panels);
    const Interval block = Interval{first_tile, first_tile + plan_.block_tiles}.clip(plan_.tiles);
    float* sums = memory + plan_.points * plan_.inputs_pitch;
    Task task{
        block,
        {memory, plan_.inputs_pitch, plan_.padded_channels},
        {sums, plan_.sums_pitch, plan_.collected_panels * width},
        sums + plan_.points * plan_.sums_pitch,
        {under(block.end, operands_.a, &Axis::a_stride,
               winograd_points(plan_.down.taps) - plan_.down.taps / 2),
         under(block.begin, operands_.out, &Axis::out_stride, winograd_outputs(plan_.down.taps))}};
    std::array<WinogradTile, WinogradSchedule::kMostBlockTiles> located;
    locate(block, located.data());
    const std::span<const WinogradTile> tiles(located.data(), block.size());

    plan_.transforms->spread_inputs(tiles, image_of(operands_.a, &Axis::a_stride, 0),
                                    product_.groups * product_.channels, task.inputs);
    bool is_finite = true;
    for (int64_t first = first_panel; first < end_panel; first += plan_.collected_panels) {
      const int64_t end = std::min(first + plan_.collected_panels, end_panel);
      for (int64_t panel = first; panel < end; ++panel)
        multiply(task, panel, sums + (panel - first) * width);
      const Interval columns = Interval{first * width, end * width}.clip(all_columns());
      is_finite &= plan_.transforms->collect_outputs(tiles, task.sums, result_of(columns));
      if (finisher_) finish(block, columns);
    }
    return is_finite;
  }

  Machine& machine_;
  Product product_;
  WinogradSchedule plan_;
  ProductOperands operands_;
  std::optional<Finisher> finisher_;
  float* workspace_;
};

}  // namespace

HostBackend::Kernel winograd_kernel(const Product& product, const WinogradSchedule& schedule,
                                    const Launch& launch, Machine& machine) {
  return {"winograd", [fast = WinogradKernel(product, schedule, launch, machine),
                       direct = product_kernel(product, launch, machine).run] {
            if (!fast()) direct();
          }};
}

}  // namespace keel::core::cpu
