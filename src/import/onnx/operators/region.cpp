// Operators that pool regions of interest into grids of one size.
#include "graph/control.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Results roi_align(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 4, 4);
  const Dim regions = call[1].size(0);
  expect_shape(call[1], {regions, 4});
  const bool largest = call.choice("mode", {"avg", "max"}) == 1;
  const bool shifted = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                         {"half_pixel", "output_half_pixel"}) == 0;
  const Extents bins{call.integer("output_height", 1), call.integer("output_width", 1)};
  const int64_t ratio = call.integer("sampling_ratio", 0);
  if (bins[0] < 1 || bins[1] < 1 || ratio < 0)
    fail(Code::InvalidModel, "output sizes must be positive, and sampling_ratio not negative");

  // These are [regions, 2], with y first.
  const Value corners =
      map([&](In at) { return at * call.real("spatial_scale", 1) - (shifted ? 0.5 : 0); },
          cast(call[1], compute_type(x.dtype())));
  const Value starts = slice(corners, 1, 1, 2, -1);
  const Value bin_sizes = map(
      [&](In start, In end, In count) {
        return (shifted ? end - start : maximum(end - start, 1)) / cast(count, start->type);
      },
      starts, slice(corners, 1, 3, 2, -1), vector_of(call.builder(), to_shape(bins)));
  const Value samples = map(
      [&](In size) {
        if (ratio > 0) return number(static_cast<double>(ratio), size->type);
        return select(size > 0, minimum(apply(Op::Ceil, size), Dim::kMaxExtent),
                      number(0, size->type));
      },
      bin_sizes);

  Values inputs{x, call[2]};
  for (int64_t axis = 0; axis < 2; ++axis) {
    // Adaptive samples are over half a pixel apart, so no more than these meet the image, with a
    // few to spare on either side. Every bin has room for the most of them that any takes.
    constexpr int64_t kSpare = 4;
    const Dim most = 2 * (x.size(2 + axis) + 1 + kSpare);
    const auto needed = [&](In count) {
      return clamp(cast(count, DType::I64), index_value(1), index_value(most));
    };
    const Dim room =
        ratio > 0 ? Dim(ratio)
                  : measure(map(needed, reduce(slice(samples, 1, axis, 1), Op::Max, {0})), most)[0];
    const Shape shape{regions, bins[axis], max(room, 1)};
    const auto own = [&](Value pair) { return insert_axis(slice(pair, 1, axis, 1), 2); };
    const auto position = [&](In start, In size, In count, In bin, In index) {
      const DType type = start->type;
      const Expr length = cast(index_value(x.size(2 + axis)), type);
      const Expr bin_start = start + cast(bin, type) * size;
      Expr sample = cast(index, type);
      if (ratio == 0) {
        // Of a bin that has more samples than that, those well before the image are skipped.
        const Expr before = apply(Op::Floor, (-1 - bin_start) * count / size) - kSpare;
        const Expr excess = count - cast(index_value(most), type);
        sample = sample + select(excess > 0, clamp(before, 0, excess), number(0, type));
      }
      // Repeating a sample leaves the largest as it is, and a zero does so for a sum.
      if (largest) sample = minimum(sample, count - 1);
      const Expr at = bin_start + (sample + 0.5) * size / count;
      return select((sample >= 0) & (sample < count) & (at >= -1) & (at <= length),
                    clamp(at, 0, length - 1), number(-1, type));
    };
    inputs.push_back(map(position, own(starts), own(bin_sizes), own(samples),
                         indices_along(call.builder(), shape, 1),
                         indices_along(call.builder(), shape, 2)));
  }
  const Value divisors = map([](In rows, In columns) { return maximum(rows * columns, 1); },
                             pick(samples, 1, 0), pick(samples, 1, 1));
  if (!largest) inputs.push_back(divisors);
  return call.builder().add(RegionSample(), inputs);
}

// Every bin reads as many cells as the largest has, repeating its last.
Results max_roi_pool(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call[0];
  expect_rank(x, 4, 4);
  const Dim regions = call[1].size(0);
  expect_shape(call[1], {regions, 5});
  const Extents bins = call.integers("pooled_shape", 2, 0);
  if (bins[0] < 1 || bins[1] < 1) fail(Code::InvalidModel, "pooled_shape must be positive");
  const auto column = [&](int64_t which) {
    return reshape(cast(pick(call[1], 1, which), DType::F32), {regions, 1, 1, 1, 1, 1});
  };
  const auto corner = [&](In at) {
    const Expr scaled = at * call.real("spatial_scale", 1);
    const Expr size = apply(Op::Floor, apply(Op::Abs, scaled) + 0.5);
    return select(scaled < 0, -size, size);
  };

  Shape shape{regions, x.size(1), bins[0], bins[1], 1, 1};
  Values inputs{x, checked_indices(cast(column(0), DType::I64), x.size(0), false)};
  Value has_cells = scalar(builder, 1, DType::Bool);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Dim length = x.size(2 + axis);
    const auto edge = [&](Op rounding, double offset) {
      const auto formula = [&](In start, In end, In bin) {
        const Expr size =
            maximum(corner(end) - corner(start) + 1, 1) / static_cast<double>(bins[axis]);
        const Expr at = apply(rounding, (cast(bin, DType::F32) + offset) * size) + corner(start);
        return cast(clamp(at, 0, real_value(length)), DType::I64);
      };
      return map(formula, column(2 - axis), column(4 - axis),
                 indices_along(builder, shape, 2 + axis));
    };
    const Value first = edge(Op::Floor, 0);
    const Value end = edge(Op::Ceil, 1);
    const Value widest = reduce(flattened(end - first), Op::Max, {0});
    shape[4 + axis] = max(measure(map([](In n) { return maximum(n, 0); }, widest), length)[0], 1);
    inputs.push_back(
        map([](In from, In to, In tap) { return maximum(minimum(from + tap, to - 1), 0); }, first,
            end, indices_along(builder, shape, 4 + axis)));
    has_cells = apply(Op::And, has_cells, apply(Op::Less, first, end));
  }
  const Value cells =
      builder.add(Gather(shape, {{true, 1}, {false, 1}, {true, 2}, {true, 3}}), inputs);
  return without_axes(
      where(has_cells, reduce(cells, Op::Max, {4, 5}), scalar(builder, 0, x.dtype())), {4, 5});
}

constexpr Operator kRegionOperators[] = {
    {"RoiAlign", roi_align, 3},
    {"MaxRoiPool", max_roi_pool, 2},
};

}  // namespace

std::span<const Operator> region_operators() { return kRegionOperators; }

}  // namespace keel::core::onnx
