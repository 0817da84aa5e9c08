// Operators that make, measure or rearrange tensors.
#include <algorithm>

#include "graph/dim_bounds.h"
#include "import/onnx/choice_lowering.h"
#include "import/onnx/item_control.h"
#include "import/onnx/operators/concat.h"
#include "import/onnx/operators/reshape.h"

namespace keel::core::onnx {
namespace {

Results constant_operator(const Call& call) {
  const auto constant_of = [&](const Tensor& tensor) {
    return call.builder().add_constant(tensor);
  };
  if (call.has("value_int"))
    return constant_of(Tensor::of_integers({call.integer("value_int")}).reshaped({}));
  if (call.has("value_ints")) return constant_of(Tensor::of_integers(call.integers("value_ints")));
  if (call.has("value_float")) return scalar(call.builder(), call.real("value_float"), DType::F32);
  if (call.has("value_floats")) {
    const std::vector<double> reals = call.reals("value_floats");
    const Tensor tensor(DType::F32, {std::ssize(reals)});
    for (int64_t i = 0; i < std::ssize(reals); ++i) tensor.set(i, Scalar::of_real(reals[i]));
    return constant_of(tensor);
  }
  if (call.has("value_string") || call.has("value_strings")) fail(Code::Unsupported, "strings");
  const std::optional<Tensor>& tensor = call.attribute("value").tensor;
  if (!tensor) fail(Code::InvalidModel, "attribute \"value\" must be a tensor");
  return Item(constant_of(*tensor), call.attribute("value").narrow);
}

// The shape that a tensor lists.
Shape shape_in(const Call& call, Value sizes) {
  Shape shape = call.sizes_of(sizes);
  if (shape.size() > kMaxRank) fail(Code::Unsupported, "more than {} axes", kMaxRank);
  for (const Dim& size : shape) call.require().nonnegative(size, {"shape {} is negative", shape});
  return shape;
}

Results constant_of_shape(const Call& call) {
  const Value fill = call.has("value") ? Call::as_scalar(constant_operator(call).first())
                                       : scalar(call.builder(), 0, DType::F32);
  const Expr element = call.element_of(fill);
  return Item(generate(call.builder(), {fill.dtype(), shape_in(call, call[0])},
                       [&](const Index&) { return Expr(element); }),
              call.has("value") ? call.attribute("value").narrow : nullptr);
}

Results range(const Call& call) {
  const Expr start = call.element_of(call[0]);
  const Expr limit = call.element_of(call[1]);
  const Expr delta = call.element_of(call[2]);
  if (delta.is(0)) fail(Code::InvalidModel, "delta must not be 0");
  Dim count;
  if (is_float(start->type)) {
    const Expr steps = cast(limit - start, DType::F64) / cast(delta, DType::F64);
    count = call.builder().size_from(apply(Op::Ceil, steps));
  } else {
    const Dim step = call.size_of(call[2]);
    call.require().nonnegative(abs(step) - 1, "delta must not be 0");
    count = -floor_div(call.size_of(call[0]) - call.size_of(call[1]), step);
    if (provably_less(0, step))
      count = ceil_div(call.size_of(call[1]) - call.size_of(call[0]), step);
  }
  return generate(call.builder(), {call[0].dtype(), {max(count, 0)}}, [&](const Index& at) {
    return start + cast(index_value(at[0]), start->type) * delta;
  });
}

Results eye_like(const Call& call) {
  expect_rank(call[0], 2, 2);
  const Dim offset = call.integer("k", 0);
  return generate(call.builder(), {call.dtype("dtype", call[0].dtype()), call[0].shape()},
                  [&](const Index& at) { return within(at[1] - at[0] - offset, 1); });
}

Results shape_operator(const Call& call) {
  const auto rank = static_cast<int64_t>(call[0].rank());
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return vector_of(call.builder(), part_of(call[0].shape(), bound(call.integer("start", 0)),
                                           bound(call.integer("end", rank))));
}

Results size_operator(const Call& call) {
  return Call::as_scalar(vector_of(call.builder(), {product(call[0].shape())}));
}

Results flatten(const Call& call) {
  const Shape from = call[0].shape();
  const int64_t given = call.integer("axis", 1);
  const size_t axis = given == std::ssize(from) ? from.size() : to_axis(given, from.size());
  return reshape(call[0],
                 {product(part_of(from, 0, axis)), product(part_of(from, axis, from.size()))});
}

// Without those of its first `count` axes that are 1.
Items squeezed(const Call& call, Value x, size_t count) {
  if (count == 0) return {x};
  const size_t axis = count - 1;
  const Dim size = x.shape()[axis];
  const auto dropped = [&] { return squeezed(call, pick(x, axis, 0), axis); };
  const auto kept = [&] { return squeezed(call, x, axis); };
  const auto is_open = [&](const Dim& each) {
    return depends_on_data(call.builder().graph(), each);
  };
  if (!is_open(size)) return call.number(size) == 1 ? dropped() : kept();
  if (size.atom() && size.atom()->is_leaf() && std::ranges::count_if(x.shape(), is_open) == 1) {
    const Value whole = kept().front().tensor();
    Shape single = whole.shape();
    std::erase(single, size);
    return {squeezed_at_one(whole, size, single)};
  }
  const Expr is_one = equal(index_value(size), 1);
  return choose(call.walk(), {{is_one, dropped}, {~is_one, kept}});
}

Results squeeze(const Call& call) {
  Value x = call[0];
  const Shape from = x.shape();
  const Axes axes = to_axes(call.integers_of(call.list(1, "axes")), from.size());
  if (axes.empty()) return squeezed(call, x, from.size());
  for (size_t axis = from.size(); axis-- > 0;) {
    if (!contains(axes, axis)) continue;
    call.require().equal(from[axis], 1,
                         {"cannot squeeze axis {} of shape {}", static_cast<int64_t>(axis), from});
    x = pick(x, axis, 0);
  }
  return x;
}

Results unsqueeze(const Call& call) {
  const Extents given = call.integers_of(call.has("axes") ? call.list(1, "axes") : call[1]);
  Axes axes = to_axes(given, call[0].rank() + given.size());
  std::ranges::sort(axes);
  Value x = call[0];
  for (const size_t axis : axes) x = insert_axis(x, axis);
  return x;
}

Results transpose_operator(const Call& call) {
  const size_t rank = call[0].rank();
  Axes order = axes_between(0, rank);
  std::ranges::reverse(order);
  if (call.has("perm")) order = to_axes(call.integers("perm"), rank);
  expect_count("axes in perm", order.size(), rank);
  return transpose(call[0], order);
}

Results expand(const Call& call) {
  const Shape shape = shape_in(call, call[1]);
  return broadcast_to(call[0], broadcast_shapes(call.builder(), call[0].shape(), shape));
}

Results tile(const Call& call) {
  const Shape from = call[0].shape();
  const Shape repeats = shape_in(call, call[1]);
  expect_count("repeats", repeats.size(), from.size());
  Shape shape = from;
  for (size_t axis = 0; axis < from.size(); ++axis) shape[axis] = from[axis] * repeats[axis];
  return view(call[0], shape, [&](Index at) {
    for (size_t axis = 0; axis < from.size(); ++axis)
      if (!repeats[axis].is(1)) at[axis] = mod(at[axis], from[axis]);
    return at;
  });
}

Results split(const Call& call) {
  const size_t axis = to_axis(call.integer("axis", 0), call[0].rank());
  const Dim length = call[0].shape()[axis];
  const auto count = static_cast<int64_t>(call.output_count());
  Shape sizes = call.sizes_of(call.list(1, "split"));
  if (sizes.empty() && count > 0) {
    if (call.integer("num_outputs", count) != count)
      fail(Code::InvalidModel, "num_outputs differs from the number of outputs");
    sizes.assign(count, ceil_div(length, count));
    if (call.opset() >= 18) sizes.back() = length - sizes[0] * (count - 1);
  }
  expect_count("sizes", sizes.size(), call.output_count());
  return split_along(call[0], axis, sizes);
}

// A bound of a Slice, counted from the start of the axis and clamped to [low, high].
Dim slice_bound(const Dim& bound, const Dim& length, const Dim& low, const Dim& high) {
  // The extremes of int64 stand for the ends, and must stay out of symbolic sums.
  if (bound.value() && !length.value()) {
    if (bound.constant() > Dim::kMaxExtent) return high;
    if (bound.constant() < -Dim::kMaxExtent) return min(low, high);
  }
  return clamp(bound - clamp(bound, -1, 0) * length, low, high);
}

Results slice_operator(const Call& call) {
  Value x = call[0];
  const bool attributes = call.opset() < 10;
  Extents listed = call.integers_of(call.list(3, "axes"));
  // The axes say how many bounds there are, where the lists' own lengths are open.
  const auto bounds = [&](size_t input, std::string_view name) {
    if (attributes) return call.sizes_of(call.list(input, name));
    const bool open = !listed.empty() && !fixed(call[input].shape());
    return call.sizes_of(open ? reshape(call[input], {std::ssize(listed)}) : call[input]);
  };
  const Shape starts = bounds(1, "starts");
  const Shape ends = bounds(2, "ends");
  while (!call.list(3, "axes") && listed.size() < starts.size())
    listed.push_back(std::ssize(listed));
  const Axes axes = to_axes(listed, x.rank());
  const Extents steps = call.optional(4) ? call.integers_of(call[4]) : Extents(starts.size(), 1);
  expect_count("ends", ends.size(), starts.size());
  expect_count("axes", axes.size(), starts.size());
  expect_count("steps", steps.size(), starts.size());

  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) fail(Code::InvalidModel, "a step must not be 0");
    const Dim length = x.shape()[axes[i]];
    // Any step past the axis takes one element.
    const int64_t longest = std::max<int64_t>(length.value().value_or(Dim::kMaxExtent), 1);
    const int64_t step = std::clamp(steps[i], -longest, longest);
    const Dim high = step > 0 ? length : length - 1;
    const Dim start = slice_bound(starts[i], length, 0, high);
    const Dim end = slice_bound(ends[i], length, step > 0 ? 0 : -1, high);
    const Dim count = ceil_div(max(step > 0 ? end - start : start - end, 0), std::abs(step));
    x = slice(x, axes[i], start, count, step);
  }
  return x;
}

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

// Where index `at`, which may be outside an axis, finds its element.
Dim padded_index(PadMode mode, const Dim& at, const Dim& length) {
  if (mode == PadMode::Edge) return clamp(at, 0, length - 1);
  if (mode == PadMode::Wrap) return mod(at, length);
  const Dim last = length - 1;
  // Mirroring first keeps the remainder continuous at the start, so a band there reads only a band.
  const Dim mirrored = abs(at);
  const bool one_bounce = last.value() && range_of(mirrored).high <= 2 * last.constant();
  return last - abs(last - (one_bounce ? mirrored : mod(mirrored, max(last * 2, 1))));
}

Results pad_operator(const Call& call) {
  const Value x = call[0];
  const Shape amounts = call.sizes_of(call.opset() < 11 ? call.list(1, "pads") : call[1]);
  const Axes axes =
      call.optional(3) ? to_axes(call.integers_of(call[3]), x.rank()) : axes_between(0, x.rank());
  expect_count("pads", amounts.size(), 2 * axes.size());
  Shape before(x.rank(), 0);
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }

  const auto mode = PadMode(call.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  if (mode == PadMode::Constant) {
    const bool given = call.optional(2) && !product(call[2].shape()).is(0);
    const Value fill =
        given ? Call::as_scalar(call[2]) : scalar(call.builder(), call.real("value", 0), x.dtype());
    const Value padded = pad(x, before, after);
    if (fill.constant() && fill.constant()->get(0) == Scalar()) return padded;
    const Value inside =
        generate(call.builder(), {DType::Bool, padded.shape()}, [&](const Index& at) {
          Expr all = truth(true);
          for (const size_t axis : axes)
            all = all & within(at[axis] - before[axis], x.shape()[axis]);
          return all;
        });
    return where(inside, padded, fill);
  }

  Value result = x;
  for (const size_t axis : axes) {
    if (before[axis].is(0) && after[axis].is(0)) continue;
    // Negative amounts crop first.
    const Dim cut = max(-before[axis], 0);
    const Dim kept = x.shape()[axis] - cut - max(-after[axis], 0);
    Shape shape = result.shape();
    shape[axis] = shape[axis] + before[axis] + after[axis];
    call.require().nonnegative(kept - min(shape[axis], 1),
                               {"pads {} leave nothing of shape {} to repeat", amounts, x.shape()});
    result = view(result, shape, [&](Index at) {
      at[axis] = cut + padded_index(mode, at[axis] - max(before[axis], 0), kept);
      return at;
    });
  }
  return result;
}

Results center_crop_pad(const Call& call) {
  const Shape from = call[0].shape();
  const Shape sizes = shape_in(call, call[1]);
  const Axes axes =
      call.has("axes") ? to_axes(call.integers("axes"), from.size()) : axes_between(0, from.size());
  expect_count("sizes", sizes.size(), axes.size());
  Shape before(from.size(), 0);
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - from[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(call[0], before, after);
}

int64_t block_size(const Call& call) {
  expect_rank(call[0], 4, 4);
  const int64_t block = call.integer("blocksize");
  if (block < 1) fail(Code::InvalidModel, "blocksize must be positive");
  return block;
}

Results depth_to_space(const Call& call) {
  const Dim block = block_size(call);
  const Shape from = call[0].shape();
  const Dim area = block * block;
  call.require().equal(mod(from[1], area), 0, {"{} channels are no multiple of {}", from[1], area});
  const Dim channels = floor_div(from[1], area);
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == 0;
  return view(call[0], {from[0], channels, from[2] * block, from[3] * block}, [&](const Index& at) {
    const Dim phase = mod(at[2], block) * block + mod(at[3], block);
    return Index{at[0], depth_first ? phase * channels + at[1] : at[1] * area + phase,
                 floor_div(at[2], block), floor_div(at[3], block)};
  });
}

Results space_to_depth(const Call& call) {
  const Dim block = block_size(call);
  const Shape from = call[0].shape();
  Shape shape{from[0], from[1] * block * block};
  for (const Dim& size : {from[2], from[3]}) {
    call.require().equal(mod(size, block), 0, {"shape {} has no blocks of {}", from, block});
    shape.push_back(floor_div(size, block));
  }
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == 0;
  return view(call[0], shape, [&](const Index& at) {
    const Dim phase = depth_first ? floor_div(at[1], from[1]) : mod(at[1], block * block);
    const Dim channel = depth_first ? mod(at[1], from[1]) : floor_div(at[1], block * block);
    return Index{at[0], channel, at[2] * block + floor_div(phase, block),
                 at[3] * block + mod(phase, block)};
  });
}

constexpr Operator kShapeOperators[] = {
    {"Constant", constant_operator, 0},
    {"ConstantOfShape", constant_of_shape},
    {"Range", range, 3},
    {"EyeLike", eye_like},
    {"Shape", shape_operator},
    {"Size", size_operator},
    {"Identity", [](const Call& call) -> Results { return call.item(0); }},
    {"Reshape", reshape_operator, 2, 5},
    {"Flatten", flatten},
    {"Squeeze", squeeze, 2},
    {"Unsqueeze", unsqueeze, 2},
    {"Transpose", transpose_operator},
    {"Expand", expand, 2},
    {"Tile", tile, 2, 6},
    {"Concat", concat_operator, Operator::kVariadic, 4},
    {"Split", split, 2, 2},
    {"Slice", slice_operator, 5},
    {"Pad", pad_operator, 4, 2},
    {"CenterCropPad", center_crop_pad, 2},
    {"DepthToSpace", depth_to_space},
    {"SpaceToDepth", space_to_depth},
};

}  // namespace

std::span<const Operator> shape_operators() { return kShapeOperators; }

}  // namespace keel::core::onnx
