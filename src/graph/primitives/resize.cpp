#include "graph/primitives/resize.h"

namespace keel::core {
namespace {

struct Sample {
  int64_t index;
  double weight;
};

// The samples along one axis for output index `at`, with weights that sum to 1.
std::vector<Sample> samples_at(const Resize& resize, const Resize::Axis& axis, int64_t at,
                               int64_t extent, const Bindings& bindings) {
  const double position = evaluate(axis.position, bindings, Point(axis.axis + 1, at)).real();
  const double squeeze = axis.squeeze ? evaluate(axis.squeeze, bindings).real() : 1;
  const int64_t taps = bindings(axis.taps);
  const auto last = static_cast<double>(extent - 1);
  std::vector<Sample> samples;
  double total = 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t offset = tap - (taps - 1) / 2;
    const double index = std::floor(position) + static_cast<double>(offset);
    const bool left_out = resize.exclude_outside && (index < 0 || index > last);
    const double weight = left_out ? 0 : resize.filter.weight((index - position) * squeeze);
    samples.push_back({index > 0 ? static_cast<int64_t>(std::min(index, last)) : 0, weight});
    total += weight;
  }
  for (Sample& sample : samples) sample.weight /= total;
  return samples;
}

}  // namespace

TensorType Resize::infer(Inference& given) const {
  TensorType result = given.in[0];
  ensure(filter.kind == Filter::Kind::Nearest || is_float(result.dtype), "floats are interpolated");
  for (const Axis& axis : axes) {
    given.requirements.nonnegative(result.shape[axis.axis] - min(axis.size, 1),
                                   {"cannot enlarge an empty tensor {}", given.in[0].shape});
    result.shape[axis.axis] = axis.size;
  }
  return result;
}

Box Resize::footprint(size_t, const Box& out, const Sizes& sizes) const {
  Box box = out;
  for (const Axis& axis : axes) {
    const int64_t extent = sizes.in[0][axis.axis];
    const auto first = samples_at(*this, axis, out[axis.axis].begin, extent, sizes.bindings);
    const auto last = samples_at(*this, axis, out[axis.axis].end - 1, extent, sizes.bindings);
    // A device may round a position to the other side of a sample, which then has no weight.
    const int64_t slack = filter.kind == Filter::Kind::Nearest ? 0 : 1;
    box[axis.axis] = Interval{std::min(first.front().index, last.front().index) - slack,
                              std::max(first.back().index, last.back().index) + 1 + slack}
                         .clip(extent);
  }
  return box;
}

void Resize::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  std::vector<std::vector<Sample>> samples(axes.size());
  Box taps(axes.size());
  for_each_point(io.out.window, [&](const Point& at) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const size_t axis = axes[i].axis;
      samples[i] = samples_at(*this, axes[i], at[axis], x.shape[axis], io.bindings);
      taps[i] = {0, std::ssize(samples[i])};
    }
    Point from = at;
    double sum = 0;
    for_each_point(taps, [&](const Point& tap) {
      double weight = 1;
      for (size_t i = 0; i < axes.size(); ++i) {
        from[axes[i].axis] = samples[i][tap[i]].index;
        weight *= samples[i][tap[i]].weight;
      }
      sum += weight * x.real(from);
    });
    io.out.set(at, filter.kind == Filter::Kind::Nearest ? x.get(from) : Scalar::of_real(sum));
  });
}

Expr Resize::element(Scope& scope, const Index& at) const { return interpolate(scope, at, 0); }

bool Resize::depends_on_symbols() const {
  return std::ranges::any_of(axes, [](const Axis& axis) { return axis.position->has_symbols; });
}

Expr Resize::interpolate(Scope& scope, const Index& at, size_t done) const {
  if (done == axes.size()) return scope.read(0, at);
  const Axis& axis = axes[done];
  const Dim& extent = scope.input(0).shape[axis.axis];
  const Expr position = Rewriter(Substitution::of_axes(at))(axis.position);
  const Expr before = apply(Op::Floor, position);
  const Expr last = real_value(extent - 1);

  const auto sample = [&](const Expr& index) {
    // Clamped again as an integer: float32 cannot hold every size.
    const Expr clamped = minimum(cast(clamp(index, 0, last), DType::I64), index_value(extent - 1));
    Index from = at;
    from[axis.axis] = scope.index(clamped, extent);
    return interpolate(scope, from, done + 1);
  };
  if (filter.kind == Filter::Kind::Nearest) return sample(position);

  const DType type = compute_type(scope.input(0).dtype);
  const auto index_of = [&](const Dim& tap) {
    return before + real_value(tap - floor_div(axis.taps - 1, 2));
  };
  const auto weight_of = [&](const Dim& tap) {
    const Expr index = index_of(tap);
    const Expr weight = axis.squeeze ? filter.weight((index - position) * axis.squeeze)
                                     : filter.tap_weight(tap.constant(), position - before);
    const Expr counts = exclude_outside ? (index >= 0) & (index <= last) : truth(true);
    return cast(select(counts, weight, number(0, DType::F32)), type);
  };
  const auto sum_of = [&](const std::function<Expr(const Dim&)>& term) {
    if (axis.squeeze)
      return scope.fold(Op::Add, {axis.taps}, [&](const Index& tap) { return term(tap[0]); });
    Expr sum = term(0);
    for (int64_t tap = 1; tap < filter.taps(); ++tap) sum = sum + term(tap);
    return sum;
  };
  const Expr sum = sum_of([&](const Dim& tap) { return weight_of(tap) * sample(index_of(tap)); });
  return axis.squeeze || exclude_outside ? sum / sum_of(weight_of) : sum;
}

}  // namespace keel::core
