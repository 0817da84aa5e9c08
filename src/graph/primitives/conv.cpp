#include "graph/primitives/conv.h"

#include <cmath>

namespace keel::core {

TensorType Conv::infer(Inference& given) const {
  const Shape& x = given.in[0].shape;
  const Shape& w = given.in[1].shape;
  Shape shape = slide(windows, x, given.requirements);
  const Complaint misfit{"weights of shape {} with group = {} do not fit an input of shape {}", w,
                         groups, x};
  given.requirements.equal(std::ssize(w), std::ssize(x), misfit);
  given.requirements.nonnegative(Dim(groups) - 1, misfit);
  given.requirements.equal(x[1], w[1] * groups, misfit);
  given.requirements.equal(mod(w[0], groups), 0, misfit);
  for (size_t i = 0; i < windows.size(); ++i)
    given.requirements.equal(w[i + 2], windows[i].size,
                             {"weights of shape {} are no {} kernel", w, tap_counts(windows)});
  shape[1] = w[0];
  ensure(!is_pooled || (windows.size() == 2 && !epilogue.residual), "a Conv can be pooled");
  for (size_t axis = 2; is_pooled && axis < shape.size(); ++axis)
    shape[axis] = floor_div(shape[axis], 2);
  return epilogue.infer(given, std::move(shape), 1);
}

Box Conv::sums_of(Box out) const {
  for (size_t axis = 2; is_pooled && axis < out.size(); ++axis)
    out[axis] = {2 * out[axis].begin, 2 * out[axis].end};
  return out;
}

Box Conv::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  if (which >= 2) return epilogue.footprint(which, out, 1);
  const Extents& w = sizes.in[1];
  if (which == 1) {
    Box box = whole(w);
    box[0] = out[1];
    return box;
  }
  Box box = reach(windows, sums_of(out), sizes.in[0], sizes.bindings);
  const int64_t per_group = w[0] / groups;
  box[1] = {out[1].begin / per_group * w[1], ((out[1].end - 1) / per_group + 1) * w[1]};
  return box;
}

void Conv::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const TensorView& w = io.in[1];
  const int64_t channels = w.shape[1];
  Point in_weights(w.shape.size());
  const auto sum_at = [&](const Point& at) {
    Point first_channel = at;
    first_channel[1] = at[1] / (w.shape[0] / groups) * channels;
    in_weights[0] = at[1];
    double sum = 0;
    for_each_tap(windows, first_channel, x.shape, io.bindings,
                 [&](const Point& tap, const Point& from) {
                   std::ranges::copy(tap, in_weights.begin() + 2);
                   sum += inner_product(x, from, 1, w, in_weights, 1, channels);
                 });
    return sum;
  };
  for_each_point(io.out.window, [&](const Point& at) {
    if (!is_pooled) return epilogue.finish(sum_at(at), io, at, 1);
    double largest = -HUGE_VAL;
    for (int64_t corner = 0; corner < 4; ++corner) {
      const double sum = sum_at({at[0], at[1], 2 * at[2] + corner / 2, 2 * at[3] + corner % 2});
      if (sum > largest || std::isnan(sum)) largest = sum;
    }
    epilogue.finish(largest, io, at, 1);
  });
}

Expr Conv::element(Scope& scope, const Index& at) const {
  const Shape& w = scope.input(1).shape;
  const Dim first_channel = groups == 1 ? 0 : floor_div(at[1], floor_div(w[0], groups)) * w[1];
  const auto sum_at = [&](const Index& pixel) {
    return scope.fold(Op::Add, tap_counts(windows), [&](const Index& tap) {
      Tap located = locate(windows, pixel, tap, scope.input(0).shape);
      return scope.fold(Op::Add, {w[1]}, [&](const Index& channel) {
        located.from[1] = first_channel + channel[0];
        Index in_weights{at[1], channel[0]};
        in_weights.insert(in_weights.end(), tap.begin(), tap.end());
        return epilogue.term(scope.read_or_zero(located.inside, 0, located.from),
                             scope.read(1, in_weights));
      });
    });
  };
  const auto corner = [&](const Index& i) {
    return sum_at({at[0], at[1], at[2] * 2 + i[0], at[3] * 2 + i[1]});
  };
  return epilogue.finish(is_pooled ? scope.fold(Op::Max, {2, 2}, corner) : sum_at(at), scope, at,
                         1);
}

}  // namespace keel::core
