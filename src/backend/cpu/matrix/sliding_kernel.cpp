#include "backend/cpu/matrix/sliding_kernel.h"

#include <algorithm>
#include <array>

#include "backend/cpu/matrix/finisher.h"
#include "backend/cpu/parts.h"
#include "backend/cpu/subnormals.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

// A block is some channels of a stretch of one line. Its inputs are still in the cache for the
// block below it. Sums that wait for a Finisher lie on the stack, so their blocks are smaller.
constexpr int64_t kMostSums = Finisher::kBlockElements;
constexpr int64_t kFewestBlockPositions = 16;

int64_t block_elements(const Product& product) {
  return product.finishes_in_registers ? 8 * kMostSums : kMostSums;
}

// Whole cache lines, unless that is all of them.
int64_t block_channels(const Product& product) {
  const int64_t most = block_elements(product) / kFewestBlockPositions;
  return std::min(product.columns, round_up(even_part(product.columns, most), kLineElements));
}

class SlidingKernel {
 public:
  SlidingKernel(const Product& product, const Launch& launch, Machine& machine)
      : machine_(machine),
        product_(product),
        operands_(product, launch),
        lines_(product.rows / product.axes.back().size),
        block_channels_(block_channels(product)),
        block_positions_(
            even_part(product.axes.back().size, block_elements(product) / block_channels_)),
        finisher_(
            Finisher::of(product, operands_, block_channels_, block_channels_, 1, machine.kernels)),
        workspace_(reinterpret_cast<float*>(launch.workspace)) {
    ensure(launch.workspace_bytes >= sliding_workspace_bytes(product),
           "a filter has its workspace");
    const int64_t vectors = product.panel_width / machine.kernels.matrix.vector_lanes;
    const double cost = static_cast<double>(product.rows) * vectors * (product.taps + 4);
    int64_t wanted = machine.tasks_for(cost);
    // Threads share out the channels of a small image, as they did those of the layer before.
    const int64_t channel_parts = product.columns > product.rows ? wanted : 1;
    task_channels_ = round_up(ceil_div(product.columns, channel_parts), kLineElements);
    wanted = ceil_div(wanted, ceil_div(product.columns, task_channels_));
    const int64_t length = product.axes.back().size;
    task_lines_ = ceil_div(lines_, wanted);
    task_positions_ =
        std::max(ceil_div(length, ceil_div(wanted, lines_)), kFewestBlockPositions / 2);
    stretches_ = ceil_div(length, task_positions_);
  }

  void operator()() const {
    if (!product_.is_packed) pack_weights();
    const int64_t areas = ceil_div(lines_, task_lines_) * stretches_;
    machine_.pool.run(
        ceil_div(product_.columns, task_channels_) * areas, [=, this](int64_t task, int) {
          const int64_t channel = task / areas * task_channels_;
          const int64_t line = task % areas / stretches_ * task_lines_;
          const int64_t position = task % stretches_ * task_positions_;
          run_task(Interval{channel, channel + task_channels_}.clip(product_.columns),
                   Interval{line, line + task_lines_}.clip(lines_),
                   Interval{position, position + task_positions_}.clip(product_.axes.back().size));
        });
  }

 private:
  using Sources = std::array<SlidingLine::Source, Product::kMostSlidingLines>;

  // A sum or mean has one row of weights for all its taps.
  int64_t weight_stride() const { return product_.pool ? 0 : product_.panel_width; }

  void pack_weights() const {
    if (product_.pool) {
      std::fill_n(workspace_, product_.columns, 1.0F);
      return;
    }
    for (int64_t tap = 0; tap < product_.taps; ++tap)
      machine_.kernels.move.of(DType::F32)
          .copy({workspace_ + tap * weight_stride(), 0, 1},
                {const_cast<float*>(operands_.b) + product_.tap_offset(tap), 0,
                 product_.b_column_stride},
                1, product_.columns);
  }

  void run_task(Interval channels, Interval lines, Interval positions) const {
    const SubnormalsScope scope(operands_.subnormals);
    for (int64_t channel = channels.begin; channel < channels.end; channel += block_channels_)
      for (int64_t x = positions.begin; x < positions.end; x += block_positions_) {
        check_cancelled();
        for (int64_t line = lines.begin; line < lines.end; ++line)
          run_block(line, Interval{x, x + block_positions_}.clip(positions.end),
                    Interval{channel, channel + block_channels_}.clip(channels.end));
      }
  }

  // Replaces each of `count` sources by those that lie under the window along one more axis.
  static size_t spread(Sources& sources, size_t count, const Axis& axis, int64_t position,
                       int64_t weight_stride) {
    size_t total = 0;
    const int64_t first = position * axis.step - axis.before;
    // The first taps come last, as they overwrite what the others are made from.
    Interval taps{0, axis.taps};
    while (taps.size() > 0 && first + taps.begin * axis.dilation < 0) ++taps.begin;
    while (taps.size() > 0 && first + (taps.end - 1) * axis.dilation >= axis.input_size) --taps.end;
    for (int64_t tap = taps.end; tap-- > taps.begin; total += count)
      for (size_t i = 0; i < count; ++i)
        sources[(tap - taps.begin) * count + i] = {
            sources[i].inputs + (first + tap * axis.dilation) * axis.a_stride,
            sources[i].weights + tap * weight_stride};
    return total;
  }

  void run_block(int64_t line, Interval positions, Interval channels) const {
    const Axis& last = product_.axes.back();
    Sources sources;
    sources[0] = {operands_.a + channels.begin,
                  (product_.is_packed ? operands_.b : workspace_) + channels.begin};
    size_t count = 1;
    int64_t out = positions.begin * last.out_stride;
    int64_t residual = positions.begin * last.residual_stride;
    int64_t taps = last.taps;
    for (auto axis = product_.axes.rbegin() + 1; axis != product_.axes.rend(); ++axis) {
      const int64_t position = line % axis->size;
      line /= axis->size;
      out += position * axis->out_stride;
      residual += position * axis->residual_stride;
      count = spread(sources, count, *axis, position, taps * weight_stride());
      taps *= axis->taps;
    }

    alignas(64) float sums[kMostSums];
    const Finisher::Rows rows{
        sums,
        operands_.residual ? operands_.residual + residual * size_of(product_.input_types.back())
                           : nullptr,
        operands_.out + out * size_of(product_.problem.dtype)};
    SlidingLine block{.sources = {sources.data(), count},
                      .channels = channels.size(),
                      .positions = positions.size(),
                      .first_input = positions.begin * last.step - last.before,
                      .input_size = last.input_size,
                      .taps = last.taps,
                      .step = last.step,
                      .dilation = last.dilation,
                      .input_stride = last.a_stride,
                      .weight_stride = weight_stride(),
                      .out = sums,
                      .out_stride = block_channels_};
    if (product_.finishes_in_registers) {
      const auto from_channel = [&](const std::byte* first) {
        return first ? reinterpret_cast<const float*>(first) + channels.begin : nullptr;
      };
      block.out = reinterpret_cast<float*>(rows.out) + channels.begin;
      block.out_stride = last.out_stride;
      block.bias = from_channel(operands_.bias);
      block.residual = from_channel(rows.residual);
      block.residual_stride = last.residual_stride;
      block.ramp = product_.ramp;
    }
    const bool is_max = product_.pool && product_.pool->kind == Pool::Kind::Max;
    (is_max ? machine_.kernels.sliding.find_largest : machine_.kernels.sliding.weigh)(block);
    if (finisher_) (*finisher_)(rows, positions.size(), channels);
  }

  Machine& machine_;
  Product product_;
  ProductOperands operands_;
  int64_t lines_;
  int64_t block_channels_;
  int64_t block_positions_;
  int64_t task_channels_ = 1;
  int64_t task_lines_ = 1;
  int64_t task_positions_ = 1;
  int64_t stretches_ = 1;
  std::optional<Finisher> finisher_;
  float* workspace_;
};

}  // namespace

int64_t sliding_workspace_bytes(const Product& product) {
  const int64_t rows = product.is_packed ? 0 : product.pool ? 1 : product.taps;
  return checked_mul(rows, product.panel_width * int64_t{sizeof(float)});
}

HostBackend::Kernel sliding_kernel(const Product& product, const Launch& launch, Machine& machine) {
  return {product.pool ? "pool" : "depthwise", SlidingKernel(product, launch, machine)};
}

}  // namespace keel::core::cpu
