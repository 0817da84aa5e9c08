#include "backend/cpu/matrix/winograd_kernel.h"

#include <algorithm>
#include <atomic>

#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/matrix/product_kernel.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

// A tile along one axis.
struct Stretch {
  int64_t origin;   // Its first output.
  Interval inputs;  // Those of its six that exist.
  int64_t outputs;

  Stretch(const Axis& axis, int64_t tile) {
    const int64_t apart = axis.dilation;
    const auto steps = [&](int64_t distance) {
      return apart == 1 ? distance : ceil_div(distance, apart);
    };
    origin = apart == 1 ? tile * kWinogradOutputs
                        : tile / apart * apart * kWinogradOutputs + tile % apart;
    const int64_t first = origin - axis.before;
    inputs = {steps(-first), steps(axis.input_size - first)};
    outputs = std::clamp<int64_t>(steps(axis.size - origin), 0, kWinogradOutputs);
  }
};

// Some stretches of memory that lie evenly apart, to be fetched a little at a time. In bytes.
struct Upcoming {
  static constexpr int64_t kLine = 64;

  uintptr_t first = 0;
  int64_t stretches = 0;
  int64_t pitch = 0;
  int64_t length = 0;
  int64_t share = 0;
  int64_t fetched = 0;

  void fetch_share() {
    for (const int64_t end = std::min(length, fetched + share); fetched < end; fetched += kLine)
      for (int64_t i = 0; i < stretches; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(first + i * pitch + fetched), 0, 2);
  }
};

class WinogradKernel {
 public:
  WinogradKernel(const Product& product, const WinogradSchedule& schedule, const Launch& launch,
                 Machine& machine)
      : machine_(machine),
        product_(product),
        plan_(schedule),
        operands_(product, launch),
        finisher_(Finisher::of(product, operands_, product.panel_width,
                               product.axes.back().dilation, machine.kernels)),
        images_(product.axes.size() == 3 ? product.axes.front() : Axis()),
        down_(product.axes[product.axes.size() - 2]),
        across_(product.axes.back()),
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
  float* shared_weights(int64_t panel) const {
    return workspace_ + panel * kWinogradPoints * plan_.weights_pitch;
  }

  void spread_weights(int64_t panel, Interval channels, float* to) const {
    const int64_t width = product_.panel_width;
    machine_.kernels.winograd.spread_weights(
        operands_.b + panel * product_.b_column_stride + channels.begin * width,
        product_.channels * width, channels.size() * width, {to, plan_.weights_pitch});
  }

  void spread_all_weights() const {
    constexpr int64_t kChannels = 32;
    const int64_t parts = ceil_div(product_.channels, kChannels);
    machine_.pool.run(plan_.panels * parts, [&](int64_t task, int) {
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
      const Stretch down(down_, line % plan_.tiles_down);
      for (; i < block.size() && x < plan_.tiles_across; ++i, ++x)
        visit(i, image, down, Stretch(across_, x));
    }
  }

  int64_t offset(int64_t Axis::* stride, int64_t image, int64_t y, int64_t x) const {
    return image * images_.*stride + y * down_.*stride + x * across_.*stride;
  }

  void spread_inputs(Interval block, float* to) const {
    WinogradTile tile{.image = const_cast<float*>(operands_.a),
                      .y_stride = down_.dilation * down_.a_stride,
                      .x_stride = across_.dilation * across_.a_stride,
                      .channels = product_.channels};
    for_each_tile(block, [&](int64_t i, int64_t image, const Stretch& y, const Stretch& x) {
      tile.corner =
          offset(&Axis::a_stride, image, y.origin - down_.before, x.origin - across_.before);
      tile.ys = y.inputs;
      tile.xs = x.inputs;
      machine_.kernels.winograd.spread_inputs(tile,
                                              {to + i * plan_.padded_channels, plan_.inputs_pitch});
    });
  }

  bool collect_outputs(Interval block, Interval columns, float* sums) const {
    const auto* bias = reinterpret_cast<const float*>(operands_.bias);
    const auto* residual = reinterpret_cast<const float*>(operands_.residual);
    WinogradResult result{.tile = {.image = reinterpret_cast<float*>(operands_.out) + columns.begin,
                                   .y_stride = down_.dilation * down_.out_stride,
                                   .x_stride = across_.dilation * across_.out_stride,
                                   .channels = columns.size()},
                          .bias = bias ? bias + columns.begin : nullptr,
                          .residual_y_stride = down_.dilation * down_.residual_stride,
                          .residual_x_stride = across_.dilation * across_.residual_stride,
                          .ramp = product_.ramp};
    bool is_finite = true;
    for_each_tile(block, [&](int64_t i, int64_t image, const Stretch& y, const Stretch& x) {
      if (y.outputs == 0 || x.outputs == 0) return;
      result.tile.corner = offset(&Axis::out_stride, image, y.origin, x.origin);
      result.tile.ys = {0, y.outputs};
      result.tile.xs = {0, x.outputs};
      if (residual)
        result.residual =
            residual + offset(&Axis::residual_stride, image, y.origin, x.origin) + columns.begin;
      is_finite &= machine_.kernels.winograd.collect_outputs(
          {sums + i * product_.panel_width, plan_.sums_pitch}, result);
    });
    return is_finite;
  }

  // Neighbouring tiles are finished together, a line at a time.
  void finish(Interval block, Interval columns) const {
    int64_t count = 0;
    for_each_tile(block, [&](int64_t i, int64_t image, const Stretch& y, const Stretch& x) {
      const int64_t first = x.origin - count;
      count += x.outputs;
      if (across_.dilation == 1 && i + 1 < block.size() && first + count < across_.size) return;
      for (int64_t line = 0; line < y.outputs && count > 0; ++line) {
        const int64_t at =
            offset(&Axis::out_stride, image, y.origin + line * down_.dilation, first);
        (*finisher_)({.out = operands_.out + at * sizeof(float)}, count, columns);
      }
      count = 0;
    });
  }

  // Some lines of an operand under a block, as far as its first row of tiles goes.
  Upcoming under(int64_t first_tile, const void* data, int64_t Axis::* stride,
                 int64_t lines) const {
    if (!plan_.prefetches || first_tile >= plan_.tiles) return {};
    constexpr int64_t kWord = sizeof(float);
    const int64_t row = first_tile / plan_.tiles_across;
    const int64_t x = first_tile % plan_.tiles_across * kWinogradOutputs;
    const int64_t corner =
        offset(stride, row / plan_.tiles_down, row % plan_.tiles_down * kWinogradOutputs, x);
    const int64_t length =
        std::min(plan_.block_tiles * kWinogradOutputs, across_.size - x) * across_.*stride * kWord;
    return {reinterpret_cast<uintptr_t>(data) + corner * kWord, lines, down_.*stride * kWord,
            length, ceil_div(length, plan_.task_panels * kWinogradPoints)};
  }

  bool run_task(int64_t task, float* memory) const {
    float* inputs = memory;
    float* sums = inputs + kWinogradPoints * plan_.inputs_pitch;
    float* own_weights = sums + kWinogradPoints * plan_.sums_pitch;
    const int64_t width = product_.panel_width;
    const int64_t first_tile = task / plan_.panel_tasks * plan_.block_tiles;
    const int64_t first_panel = task % plan_.panel_tasks * plan_.task_panels;
    const Interval block = Interval{first_tile, first_tile + plan_.block_tiles}.clip(plan_.tiles);
    const int64_t end_panel = std::min(first_panel + plan_.task_panels, plan_.panels);

    spread_inputs(block, inputs);
    Upcoming next_inputs = under(block.end, operands_.a, &Axis::a_stride, kWinogradInputs - 1);
    Upcoming outputs = under(block.begin, operands_.out, &Axis::out_stride, kWinogradOutputs);
    bool is_finite = true;
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      const Interval columns = Interval{panel * width, (panel + 1) * width}.clip(product_.columns);
      for (int64_t first = 0; first < product_.channels; first += plan_.chunk_channels) {
        const Interval chunk =
            Interval{first, first + plan_.chunk_channels}.clip(product_.channels);
        if (!plan_.shares_weights) spread_weights(panel, chunk, own_weights);
        const float* weights = plan_.shares_weights ? shared_weights(panel) : own_weights;
        for (int64_t point = 0; point < kWinogradPoints; ++point) {
          next_inputs.fetch_share();
          outputs.fetch_share();
          machine_.kernels.matrix.multiply_dense(
              {.a = {inputs + point * plan_.inputs_pitch + first, plan_.padded_channels, 1},
               .b = weights + point * plan_.weights_pitch,
               .out = sums + point * plan_.sums_pitch,
               .pitch = width,
               .rows = block.size(),
               .depth = chunk.size(),
               .columns = columns.size(),
               .resumes = first > 0,
               .prefetch_distance = plan_.weights_pitch});
        }
      }
      is_finite &= collect_outputs(block, columns, sums);
      if (finisher_) finish(block, columns);
    }
    return is_finite;
  }

  Machine& machine_;
  Product product_;
  WinogradSchedule plan_;
  ProductOperands operands_;
  std::optional<Finisher> finisher_;
  Axis images_;
  Axis down_;
  Axis across_;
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
