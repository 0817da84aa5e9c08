// Operators that slide a window: convolutions and pooling.
#include "import/onnx/operators/window.h"

#include <algorithm>

#include "graph/dim_bounds.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/view.h"
#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Windows windows_over(const Call& call, Value x, const Extents& kernel) {
  expect_rank(x, kernel.size() + 2, kernel.size() + 2);
  Windows windows = declared_windows(call, kernel);
  for (size_t i = 0; i < windows.size() && auto_pad(call) >= AutoPad::SameUpper; ++i) {
    const Dim size = x.shape()[i + 2];
    const Dim last = (ceil_div(size, windows[i].stride) - 1) * windows[i].stride;
    split_padding(call, max(last + windows[i].span() - size, 0), windows[i]);
  }
  return windows;
}

Results conv(const Call& call) { return convolve(call, call[0], call[1], call.optional(2)); }

Results fused_conv(const Call& call) {
  const Value sum = convolve(call, call[0], call[1], call.optional(2));
  return fused_activation(call.optional(3) ? sum + call[3] : sum, call.text("activation", ""),
                          call.reals("activation_params"));
}

// What the window at `position` reads along spatial axis `i`, with its taps counted in one row.
Dim tap_source(const Windows& windows, size_t i, const Dim& position, const Dim& tap) {
  const Dim stride = row_major_strides(tap_counts(windows))[i];
  return windows[i].source(position, mod(floor_div(tap, stride), windows[i].size));
}

// Samples the input at every displaced tap. The taps then count as channels of a 1x1 convolution.
Results deform_conv(const Call& call) {
  const Value x = call[0];
  const Windows windows = windows_over(call, x, kernel_of(call, call[1]));
  const size_t rank = windows.size();
  const Shape out = part_of(slide(windows, x.shape(), call.require()), 2, rank + 2);
  const Dim taps = product(tap_counts(windows));
  const Dim batch = x.size(0);
  const Dim groups = call.integer("offset_group", 1);
  call.require().nonnegative(groups - 1, "offset_group must be positive");
  const Dim channels = floor_div(x.size(1), groups);
  expect_shape(call[2], Shape{batch, groups * taps * std::ssize(windows)} + out);
  const Value offsets =
      reshape(widened(call[2]), Shape{batch * groups, taps, std::ssize(windows)} + out);

  Values coordinates;
  for (size_t i = rank; i-- > 0;) {
    const Value regular = generate(
        call.builder(), {offsets.dtype(), Shape{taps} + out},
        [&](const Index& at) { return index_value(tap_source(windows, i, at[i + 1], at[0])); });
    const auto normalised = [&](In position, In offset) {
      return ((position + offset) * 2 + 1) / cast(index_value(x.shape()[i + 2]), offset->type) - 1;
    };
    coordinates.push_back(
        insert_axis(map(normalised, regular, pick(offsets, 2, static_cast<int64_t>(i))), rank + 2));
  }
  const Value grid = reshape(
      concat(coordinates, rank + 2),
      Shape{batch * groups, taps * out[0]} + part_of(out, 1, rank) + Shape{std::ssize(windows)});
  const Value images =
      reshape(x, Shape{batch * groups, channels} + part_of(x.shape(), 2, rank + 2));
  const GridSample sample({Filter::Kind::Linear}, GridSample::Outside::Zeros, false);
  Value columns = reshape(call.builder().add(sample, {images, grid}),
                          Shape{batch, groups, channels, taps} + out);
  if (call.optional(4)) {
    expect_shape(call[4], Shape{batch, groups * taps} + out);
    columns = columns * reshape(call[4], Shape{batch, groups, 1, taps} + out);
  }
  const Value weights =
      reshape(call[1], Shape{call[1].size(0), call[1].size(1) * taps} + Shape(rank, 1));
  return add_conv(Windows(rank), call.integer("group", 1),
                  reshape(columns, Shape{batch, x.size(1) * taps} + out), weights,
                  call.optional(3));
}

Windows pool_windows(const Call& call) {
  expect_rank(call[0], 3);
  const Extents kernel = call.integers("kernel_shape");
  expect_count("sizes in kernel_shape", kernel.size(), call[0].rank() - 2);
  return windows_over(call, call[0], kernel);
}

Results average_pool(const Call& call) {
  const auto kind = call.flag("count_include_pad") ? Pool::Kind::MeanWithPadding : Pool::Kind::Mean;
  return call.builder().add(Pool(kind, pool_windows(call)), {call[0]});
}

// The flat index in `x` of the first element under each window that equals `largest`.
Value indices_of_largest(const Call& call, const Windows& windows, Value largest) {
  const Shape from = call[0].shape();
  const size_t rank = from.size();
  const Shape shape = largest.shape() + Shape{product(tap_counts(windows))};
  const Index at = axis_variables(shape);
  Index source{at[0], at[1]};
  std::vector<Dim> conditions;
  Expr inside = truth(true);
  for (size_t axis = 2; axis < rank; ++axis) {
    source.push_back(tap_source(windows, axis - 2, at[axis], at[rank]));
    conditions.insert(conditions.end(), {source[axis], from[axis] - 1 - source[axis]});
    inside = inside & within(source[axis], from[axis]);
  }

  Shape strides = row_major_strides(from);
  for (size_t axis = 2; axis < rank && call.flag("storage_order"); ++axis)
    strides[axis] = product(part_of(from, 2, axis));
  const Value flat = generate(call.builder(), {DType::I64, shape}, [&](const Index&) {
    return select(inside, index_value(dot(source, strides)), index_value(-1));
  });
  const auto wins = [](In value, In best, In index) {
    return (index >= 0) & (equal(value, best) | ~equal(value, value));
  };
  const Value winners =
      map(wins, masked_view(call[0], shape, source, conditions), insert_axis(largest, rank), flat);
  const Value chosen = map(
      [](In index, In tap, In first) { return select(equal(tap, first), index, index_value(-1)); },
      flat, indices_along(call.builder(), shape, rank), index_of_extreme(winners, Op::Max, rank));
  return without_axes(reduce(chosen, Op::Max, {rank}), {rank});
}

Results max_pool(const Call& call) {
  const Windows windows = pool_windows(call);
  const Value largest = call.builder().add(Pool(Pool::Kind::Max, windows), {call[0]});
  return Values{largest, call.wants(1) ? indices_of_largest(call, windows, largest) : Value()};
}

// The indices count elements of the output, as MaxPool's count those of its input.
Results max_unpool(const Call& call) {
  const Windows windows = pool_windows(call);
  expect_shape(call[1], call[0].shape());
  Shape shape = call[0].shape();
  for (size_t i = 0; i < windows.size(); ++i)
    shape[i + 2] = (shape[i + 2] - 1) * windows[i].stride + windows[i].span() - windows[i].before -
                   windows[i].after;
  if (call.optional(2)) shape = call.sizes_of(call[2]);
  expect_count("sizes in output_shape", shape.size(), call[0].rank());
  const Dim count = product(shape);
  return reshape(placed(call[0], checked_indices(call[1], count, false), count), shape);
}

Results lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value powers = map([&](In x) { return power(apply(Op::Abs, x), p); }, widened(call[0]));
  const Value sum = call.builder().add(Pool(Pool::Kind::Sum, pool_windows(call)), {powers});
  return cast(map([&](In x) { return power(x, 1 / p); }, sum), call[0].dtype());
}

Results local_response_normalization(const Call& call) {
  expect_rank(call[0], 2);
  const int64_t size = call.integer("size");
  if (size < 1) fail(Code::InvalidModel, "size must be positive");
  // With an axis of size 1 ahead of them, the channels are an axis to pool along.
  const Value x = insert_axis(widened(call[0]), 1);
  Windows windows(x.rank() - 2);
  windows[0] = {.size = size, .before = (size - 1) / 2, .after = size / 2};
  const Value squares = pick(call.builder().add(Pool(Pool::Kind::Sum, windows), {x * x}), 1, 0);
  const double alpha = call.real("alpha", 1e-4) / static_cast<double>(size);
  return map(
      [&](In value, In sum) {
        return value / power(sum * alpha + call.real("bias", 1), call.real("beta", 0.75));
      },
      call[0], squares);
}

// Each pixel sums, over the taps, the block that has it at that tap.
Results col2im(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 3, 3);
  const Shape image = call.sizes_of(call[1]);
  const Windows windows = declared_windows(call, call.integers_of(call[2]));
  const size_t rank = windows.size();
  const Shape taps = tap_counts(windows);
  const Shape out = Shape{x.size(0), floor_div(x.size(1), product(taps))} + image;
  const Shape blocks = part_of(slide(windows, out, call.require()), 2, rank + 2);
  const Complaint misfit{"shape {} is not {} blocks of {}", x.shape(), blocks, taps};
  call.require().equal(x.size(1), out[1] * product(taps), misfit);
  call.require().equal(x.size(2), product(blocks), misfit);

  const Index at = axis_variables(out + taps);
  Index source{at[0], at[1], 0};
  std::vector<Dim> conditions;
  for (size_t i = 0; i < rank; ++i) {
    const Dim& tap = at[2 + rank + i];
    const Dim start = at[2 + i] - windows[i].source(0, tap);
    const Dim block = floor_div(start, windows[i].stride);
    conditions.insert(conditions.end(),
                      {start, blocks[i] - 1 - block, -mod(start, windows[i].stride)});
    source[1] = source[1] * taps[i] + tap;
    source[2] = source[2] * blocks[i] + block;
  }
  const Axes tap_axes = axes_between(2 + rank, 2 + 2 * rank);
  const Op combine = x.dtype() == DType::Bool ? Op::Max : Op::Add;
  return without_axes(reduce(masked_view(x, out + taps, source, conditions), combine, tap_axes),
                      tap_axes);
}

constexpr Operator kWindowOperators[] = {
    {"Conv", conv, 3},
    {"ConvTranspose", conv_transpose, 3},
    {"DeformConv", deform_conv, 5},
    {"AveragePool", average_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool, 3},
    {"LpPool", lp_pool, 1, 2},
    {"LRN", local_response_normalization},
    {"Col2Im", col2im, 3},
    {"com.microsoft.FusedConv", fused_conv, 4},
};

}  // namespace

std::span<const Operator> window_operators() { return kWindowOperators; }

AutoPad auto_pad(const Call& call) {
  if (call.text("auto_pad", "").empty()) return AutoPad::NotSet;
  return AutoPad(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Windows declared_windows(const Call& call, const Extents& kernel) {
  const size_t rank = kernel.size();
  const Extents strides = call.integers("strides", rank, 1);
  const Extents dilations = call.integers("dilations", rank, 1);
  const bool explicit_pads = auto_pad(call) == AutoPad::NotSet;
  const Extents pads = explicit_pads ? call.integers("pads", 2 * rank, 0) : Extents(2 * rank);
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad < 0; }))
    fail(Code::InvalidModel, "pads must not be negative");
  Windows windows;
  for (size_t i = 0; i < rank; ++i) {
    if (std::min({kernel[i], strides[i], dilations[i]}) < 1)
      fail(Code::InvalidModel, "kernel sizes, strides and dilations must be positive");
    windows.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[rank + i],
                       explicit_pads && call.flag("ceil_mode")});
  }
  return windows;
}

void split_padding(const Call& call, const Dim& total, Window& window) {
  const Dim half = floor_div(total, 2);
  window.before = auto_pad(call) == AutoPad::SameUpper ? half : total - half;
  window.after = total - window.before;
}

Extents kernel_of(const Call& call, Value weights) {
  expect_rank(weights, 3);
  Extents kernel;
  for (const Dim& size : part_of(weights.shape(), 2, weights.rank()))
    kernel.push_back(call.number(size));
  if (const Extents declared = call.integers("kernel_shape");
      !declared.empty() && declared != kernel)
    fail(Code::InvalidModel, "weights of shape {} are no {} kernel", weights.shape(), declared);
  return kernel;
}

Value add_conv(const Windows& windows, int64_t groups, Value x, Value weights, Value bias) {
  Values inputs{x, weights};
  if (bias) inputs.push_back(bias);
  return x.builder().add(Conv(windows, groups, {.bias = static_cast<bool>(bias)}), inputs);
}

Value masked_view(Value x, const Shape& shape, const Index& source, std::vector<Dim> conditions) {
  std::erase_if(conditions, provably_nonnegative);
  return x.builder().add(View(shape, source, conditions), {x});
}

Value convolve(const Call& call, Value x, Value weights, Value bias) {
  const Windows windows = windows_over(call, x, kernel_of(call, weights));
  return add_conv(windows, call.integer("group", 1), x, weights, bias);
}

}  // namespace keel::core::onnx
