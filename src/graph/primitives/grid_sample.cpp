#include "graph/primitives/grid_sample.h"

#include <array>
#include <cmath>

namespace keel::core {
namespace {

constexpr const char* kNoSuchImage = "a batch index is outside the batch";

}  // namespace

TensorType GridSample::infer(Inference& given) const {
  const Shape& x = given.in[0].shape;
  const Shape& grid = given.in[1].shape;
  if (x.size() < 3 || grid.size() != x.size())
    fail(Code::InvalidModel, "a grid of shape {} does not fit an input of shape {}", grid, x);
  if (x.size() > 5) fail(Code::Unsupported, "sampling in more than three dimensions");
  if (!is_float(given.in[0].dtype) || !is_float(given.in[1].dtype))
    fail(Code::Unsupported, "sampling of integer tensors");
  const Complaint misfit{"a grid of shape {} does not fit an input of shape {}", grid, x};
  given.requirements.equal(grid.back(), std::ssize(x) - 2, misfit);
  Shape result{given.requirements.equal(x[0], grid[0], misfit), x[1]};
  result.insert(result.end(), grid.begin() + 1, grid.end() - 1);
  return {given.in[0].dtype, result};
}

Box GridSample::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  Box box = whole(sizes.in[which]);
  box[0] = out[0];
  if (which == 0)
    box[1] = out[1];
  else
    std::copy(out.begin() + 2, out.end(), box.begin() + 1);
  return box;
}

Expr GridSample::position(const Expr& coordinate, const Dim& extent) const {
  const Expr size = cast(index_value(extent), coordinate->type);
  const Expr at =
      align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  return filter.kind == Filter::Kind::Nearest ? apply(Op::Round, at) : at;
}

Expr GridSample::resolve(const Expr& index, const Dim& extent) const {
  const Expr last = cast(index_value(extent - 1), index->type);
  if (outside == Outside::Zeros) return index;
  if (outside == Outside::Border) return clamp(index, 0, last);
  const double edge = align_corners ? 0 : 0.5;
  const Expr span = maximum(last + 2 * edge, 0.5);
  const Expr phase = apply(Op::Rem, apply(Op::Abs, index + edge), span * 2);
  return span - apply(Op::Abs, phase - span) - edge;
}

void GridSample::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const TensorView& grid = io.in[1];
  const size_t rank = x.shape.size() - 2;
  std::vector<Expr> positions(rank);
  std::vector<Expr> indices(rank);
  for (size_t i = 0; i < rank; ++i) {
    positions[i] = position(operand(0, grid.dtype), x.shape[i + 2]);
    indices[i] = resolve(operand(0, grid.dtype), x.shape[i + 2]);
  }
  const auto call = [&](const Expr& formula, double argument) {
    const Scalar value = Scalar::of_real(argument);
    return evaluate(formula, io.bindings, {}, {&value, 1}).real();
  };
  const int64_t first_tap = -((filter.taps() - 1) / 2);
  const Box taps(rank, {first_tap, first_tap + filter.taps()});

  for_each_point(io.out.window, [&](const Point& at) {
    Point in_grid = at;
    in_grid.erase(in_grid.begin() + 1);
    in_grid.push_back(0);
    double sum = 0;
    for_each_point(taps, [&](const Point& tap) {
      Point from = at;
      double weight = 1;
      for (size_t i = 0; i < rank; ++i) {
        in_grid.back() = static_cast<int64_t>(rank - 1 - i);
        const double exact = call(positions[i], grid.real(in_grid));
        const double sample = std::floor(exact) + static_cast<double>(tap[i]);
        const double index = call(indices[i], sample);
        if (std::isnan(index) || index < 0 || index >= static_cast<double>(x.shape[i + 2])) return;
        from[i + 2] = static_cast<int64_t>(index);
        if (std::isfinite(exact))
          weight *= filter.weight(sample - exact);
        else
          weight *= tap[i] == 0;
      }
      sum += weight * x.real(from);
    });
    io.out.set_real(at, sum);
  });
}

Expr GridSample::element(Scope& scope, const Index& at) const {
  return interpolate(scope, at, {at[0], at[1]}, truth(true));
}

Expr GridSample::interpolate(Scope& scope, const Index& at, const Index& from,
                             const Expr& valid) const {
  if (from.size() == at.size()) return scope.read_or_zero(valid, 0, from);
  Index in_grid = at;
  in_grid.erase(in_grid.begin() + 1);
  in_grid.emplace_back(static_cast<int64_t>(at.size() - 1 - from.size()));
  const Dim& extent = scope.input(0).shape[from.size()];
  const Expr exact = position(scope.read(1, in_grid), extent);
  const Expr before = apply(Op::Floor, exact);
  const Expr zero = number(0, exact->type);
  // Not a number if the position is not finite.
  const Expr fraction = select(exact - before >= 0, exact - before, zero);

  Expr sum;
  for (int64_t tap = 0; tap < filter.taps(); ++tap) {
    const int64_t offset = tap - (filter.taps() - 1) / 2;
    const Expr index = resolve(before + static_cast<double>(offset), extent);
    const Expr inside = (index >= 0) & (index < cast(index_value(extent), index->type));
    Index next = from;
    next.push_back(scope.index(cast(select(inside, index, zero), DType::I64), extent));
    const Expr value = interpolate(scope, at, next, valid & inside);
    const Expr term = cast(filter.tap_weight(tap, fraction), value->type) * value;
    sum = sum ? sum + term : term;
  }
  return sum;
}

TensorType RegionSample::infer(Inference& given) const {
  const std::vector<TensorType>& in = given.in;
  ensure(in[0].rank() == 4 && in[2].rank() == 3 && in[3].rank() == 3,
         "RegionSample has images, rows and columns");
  if (!is_float(in[0].dtype)) fail(Code::Unsupported, "sampling of integer tensors");
  if (in[1].rank() != 1 || !is_signed_integer(in[1].dtype))
    fail(Code::InvalidModel, "batch indices must be a vector of int32 or int64");
  const Dim& regions = in[2].shape[0];
  for (size_t i = 1; i < in.size(); ++i)
    given.requirements.equal(in[i].shape[0], regions,
                             {"{} regions have {} batch indices", regions, in[i].shape[0]});
  return {in[0].dtype, {regions, in[0].shape[1], in[2].shape[1], in[3].shape[1]}};
}

Box RegionSample::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  Box box = whole(sizes.in[which]);
  if (which > 0) box[0] = out[0];
  if (box.size() > 1) box[1] = out[which == 0 ? 1 : which];
  return box;
}

void RegionSample::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const bool sums = io.in.size() > 4;
  const Box corners{{0, io.in[2].shape[2]}, {0, io.in[3].shape[2]}, {0, 2}, {0, 2}};
  for_each_point(io.out.window, [&](const Point& at) {
    Point from{io.in[1].get({at[0]}).integer(), at[1], 0, 0};
    if (from[0] < 0 || from[0] >= x.shape[0]) throw Error(Code::InvalidInput, kNoSuchImage);
    const auto weighted = [&](const Point& corner) {
      double weight = 1;
      for (const size_t axis : {2, 3}) {
        const double position = io.in[axis].real({at[0], at[axis], corner[axis - 2]});
        const int64_t last = x.shape[axis] - 1;
        if (std::isnan(position) || position < 0 || position > static_cast<double>(last))
          return 0.0;
        from[axis] = std::min(static_cast<int64_t>(position) + corner[axis], last);
        const double fraction = position - std::floor(position);
        weight *= corner[axis] ? fraction : 1 - fraction;
      }
      return weight * x.real(from);
    };
    const Op combine = sums ? Op::Add : Op::Max;
    Scalar total = identity_of(combine, DType::F64);
    for_each_point(corners, [&](const Point& corner) {
      total = compute(combine, DType::F64, total, Scalar::of_real(weighted(corner)));
    });
    io.out.set_real(at, sums ? total.real() / io.in[4].real({at[0]}) : total.real());
  });
}

Expr RegionSample::element(Scope& scope, const Index& at) const {
  const Shape& x = scope.input(0).shape;
  const DType type = compute_type(scope.input(0).dtype);
  const bool sums = scope.input_count() > 4;
  const Op combine = sums ? Op::Add : Op::Max;
  const Expr given = cast(scope.read(1, {at[0]}), DType::I64);
  const Expr exists = (given >= 0) & (given < index_value(x[0]));
  const Dim image = scope.index(select(exists, given, index_value(0)), x[0]);

  const auto sample = [&](const Index& which) {
    Expr valid = exists;
    std::array<std::array<std::pair<Dim, Expr>, 2>, 2> taps;
    for (const size_t axis : {2, 3}) {
      const Expr position = cast(scope.read(axis, {at[0], at[axis], which[axis - 2]}), type);
      const Expr inside = (position >= 0) & (position <= cast(index_value(x[axis] - 1), type));
      const Expr safe = select(inside, position, number(0, type));
      const Expr fraction = safe - apply(Op::Floor, safe);
      const Expr last = index_value(max(x[axis] - 1, 0));
      const Dim low = scope.index(minimum(cast(safe, DType::I64), last), x[axis]);
      taps[axis - 2] = {{{low, 1 - fraction}, {min(low + 1, x[axis] - 1), fraction}}};
      valid = valid & inside;
    }
    Expr total;
    for (const auto& [row, row_weight] : taps[0]) {
      for (const auto& [column, weight] : taps[1]) {
        const Expr term =
            row_weight * weight * scope.read_or_zero(valid, 0, {image, at[1], row, column});
        total = total ? apply(combine, total, term) : term;
      }
    }
    return total;
  };
  const Expr total =
      scope.fold(combine, {scope.input(2).shape[2], scope.input(3).shape[2]}, sample);
  return scope.checked(exists, sums ? total / cast(scope.read(4, {at[0]}), type) : total,
                       kNoSuchImage);
}

}  // namespace keel::core
