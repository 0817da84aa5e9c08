// Operators that interpolate: Resize, Upsample, GridSample and its AffineGrid.
#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/resize.h"
#include "import/onnx/operators/elementwise.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Expr real(double value) { return number(value, DType::F32); }

enum class Coordinates : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  HalfPixelForNearest,
  Asymmetric,
  AlignCorners,
  Crop,
};

enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil, TowardsInput };

// How one axis is resized.
struct Stretch {
  size_t axis = 0;
  Dim from;
  Dim to;
  // The scale as a fraction, so that a position that is a whole number comes out as one.
  Expr numerator = real(1);
  Expr denominator = real(1);
  Expr crop_start = real(0);
  Expr crop_end = real(1);

  Expr scale() const { return numerator / denominator; }
  Expr unscaled(In x) const { return x * denominator / numerator; }
};

// floor(size * factor), symbolic where that is exact.
Dim scaled_size(Builder& builder, const Dim& size, In factor) {
  constexpr int64_t kFinestFraction = 256;
  const double steps = factor.number().value_or(NAN) * kFinestFraction;
  if (steps == std::floor(steps) && std::fabs(steps) < static_cast<double>(Dim::kMaxExtent))
    return floor_div(size * static_cast<int64_t>(steps), kFinestFraction);
  return builder.size_from(apply(Op::Floor, real_value(size) * factor));
}

class Resizer {
 public:
  // Upsample and the Resize of opset 10 have only scales, and fixed conventions.
  Resizer(const Call& call, bool early) : call_(call), x_(call[0]) {
    const size_t mode = call.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
    filter_ = {mode == 3 ? Filter::Kind::Linear : Filter::Kind(mode),
               call.real("cubic_coeff_a", -0.75)};
    if (!early) {
      coordinates_ = Coordinates(call.choice(
          "coordinate_transformation_mode",
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
           "asymmetric", "align_corners", "tf_crop_and_resize"}));
      rounding_ = Rounding(call.choice(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    }
    const Axes axes =
        call.has("axes") ? to_axes(call.integers("axes"), x_.rank()) : axes_between(0, x_.rank());
    for (const size_t axis : axes) stretches_.push_back({axis, x_.shape()[axis]});
    if (coordinates_ == Coordinates::Crop) read_crop();

    std::vector<Expr> scales = reals_of(call.optional(early ? 1 : 2));
    for (const double scale : call.reals("scales")) scales.push_back(real(scale));
    const Shape sizes = call.sizes_of(call.optional(3));
    if (scales.empty() == sizes.empty())
      fail(Code::InvalidModel, "exactly one of scales and sizes must be given");
    sizes.empty() ? read_scales(scales) : read_sizes(sizes);
    if (sizes.empty() && coordinates_ != Coordinates::Crop) ignore_scales_that_keep_the_shape();
  }

  Value lower() const {
    Value y = x_;
    std::vector<Resize::Axis> axes;
    for (const Stretch& stretch : stretches_) {
      if (const int64_t copies = repetitions(stretch); copies > 0) {
        Shape shape = y.shape();
        shape[stretch.axis] = stretch.to;
        y = view(y, shape, [&](Index at) {
          at[stretch.axis] = floor_div(at[stretch.axis], copies);
          return at;
        });
      } else {
        axes.push_back(resize_axis(stretch));
      }
    }
    if (axes.empty()) return y;
    if (std::pow(filter_.taps(), axes.size()) > limits::kResizeTaps)
      fail(Code::Unsupported, "interpolating between more than {} samples", limits::kResizeTaps);
    std::ranges::sort(axes, {}, &Resize::Axis::axis);
    const Resize op(axes, filter_, !is_nearest() && call_.flag("exclude_outside"));
    y = is_nearest() || is_float(y.dtype()) ? call_.builder().add(op, {y}) : on_integers(op, y);
    return coordinates_ == Coordinates::Crop ? extrapolated(y) : y;
  }

 private:
  bool is_nearest() const { return filter_.kind == Filter::Kind::Nearest; }

  std::vector<Expr> reals_of(Value value) const {
    std::vector<Expr> reals = call_.elements_of(value);
    for (Expr& element : reals) element = cast(element, DType::F32);
    return reals;
  }

  void read_crop() {
    const std::vector<Expr> roi = reals_of(call_[1]);
    expect_count("values in roi", roi.size(), 2 * stretches_.size());
    for (size_t i = 0; i < stretches_.size(); ++i) {
      stretches_[i].crop_start = roi[i];
      stretches_[i].crop_end = roi[stretches_.size() + i];
    }
  }

  void read_scales(const std::vector<Expr>& scales) {
    expect_count("scales", scales.size(), stretches_.size());
    for (size_t i = 0; i < scales.size(); ++i) {
      Stretch& stretch = stretches_[i];
      const Dim valid = call_.builder().size_from((scales[i] > 0) & (scales[i] < HUGE_VAL));
      call_.require().nonnegative(valid - 1, "scales must be positive");
      stretch.numerator = scales[i];
      stretch.to = scaled_size(call_.builder(), stretch.from,
                               (stretch.crop_end - stretch.crop_start) * scales[i]);
    }
  }

  // A scale of 1.1 leaves 7 elements at 7. If that is so of every axis, PyTorch and ONNX Runtime
  // copy the tensor, where the specification's formula would shift it.
  void ignore_scales_that_keep_the_shape() {
    Expr keeps_shape = truth(true);
    for (const Stretch& stretch : stretches_) {
      const double scale = stretch.numerator.number().value_or(1);
      if (scale < 1 || scale >= 2) return;
      keeps_shape = keeps_shape & nonnegative(stretch.from - stretch.to) &
                    nonnegative(stretch.to - stretch.from);
    }
    for (Stretch& stretch : stretches_)
      stretch.numerator = select(keeps_shape, real(1), stretch.numerator);
  }

  void read_sizes(const Shape& sizes) {
    expect_count("sizes", sizes.size(), stretches_.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      Stretch& stretch = stretches_[i];
      call_.require().nonnegative(sizes[i], {"sizes {} are negative", sizes});
      stretch.to = sizes[i];
      const Dim factor = stretch.to == stretch.from ? 1 : floor_div(stretch.to, stretch.from);
      const bool whole = factor.value() && stretch.from * factor == stretch.to;
      stretch.numerator = real_value(whole ? factor : stretch.to);
      stretch.denominator = real_value(whole ? 1 : stretch.from);
    }
    const size_t policy =
        call_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == 0) return;
    Expr scale = stretches_.front().scale();
    for (const Stretch& stretch : stretches_)
      scale = apply(policy == 1 ? Op::Min : Op::Max, scale, stretch.scale());
    for (Stretch& stretch : stretches_) {
      stretch.numerator = scale;
      stretch.denominator = real(1);
      stretch.to = call_.builder().size_from(real_value(stretch.from) * scale + 0.5);
    }
  }

  // Where output index `at` lies in the input.
  Expr position(const Stretch& stretch, const Dim& at, Coordinates coordinates) const {
    const Expr x = real_value(at);
    const Expr last = real_value(stretch.from - 1);
    Expr centred = stretch.unscaled(x + 0.5) - 0.5;
    const Expr several = nonnegative(stretch.to - 2);
    Expr across = x * last / real_value(max(stretch.to - 1, 1));
    switch (coordinates) {
      case Coordinates::HalfPixel: return centred;
      case Coordinates::HalfPixelSymmetric:
        return centred + (real_value(stretch.from) - stretch.unscaled(real_value(stretch.to))) / 2;
      case Coordinates::PytorchHalfPixel: return select(several, centred, real(0));
      case Coordinates::HalfPixelForNearest: return stretch.unscaled(x + 0.5);
      case Coordinates::Asymmetric: return stretch.unscaled(x);
      case Coordinates::AlignCorners: return across;
      default:
        return select(several,
                      stretch.crop_start * last + (stretch.crop_end - stretch.crop_start) * across,
                      (stretch.crop_start + stretch.crop_end) * 0.5 * last);
    }
  }

  Expr rounded(const Stretch& stretch, In exact) const {
    switch (rounding_) {
      case Rounding::PreferFloor: return apply(Op::Ceil, exact - 0.5);
      case Rounding::PreferCeil: return apply(Op::Floor, exact + 0.5);
      case Rounding::Floor: return apply(Op::Floor, exact);
      case Rounding::Ceil: return apply(Op::Ceil, exact);
      default: return select(stretch.scale() < 1, apply(Op::Ceil, exact), apply(Op::Floor, exact));
    }
  }

  // How often each element is repeated, if that is all that happens to the axis; otherwise 0.
  int64_t repetitions(const Stretch& stretch) const {
    const double scale = stretch.scale().number().value_or(0);
    if (std::isnan(scale) || scale < 1 || scale > static_cast<double>(Dim::kMaxExtent)) return 0;
    const auto copies = static_cast<int64_t>(scale);
    if (scale != std::floor(scale) || stretch.to != stretch.from * copies) return 0;
    if (!stretch.crop_start.is(0) || !stretch.crop_end.is(1)) return 0;
    if (copies == 1) return 1;
    if (!is_nearest() || coordinates_ >= Coordinates::AlignCorners) return 0;
    // The other modes are periodic, and those with half pixels agree at a whole scale.
    const Coordinates periodic =
        coordinates_ <= Coordinates::PytorchHalfPixel ? Coordinates::HalfPixel : coordinates_;
    const auto reads_first = [&](int64_t at) {
      return rounded(stretch, position(stretch, at, periodic)).is(0);
    };
    return reads_first(0) && reads_first(copies - 1) ? copies : 0;
  }

  Resize::Axis resize_axis(const Stretch& stretch) const {
    const Expr exact = position(stretch, axis_variable(stretch.axis, stretch.to), coordinates_);
    Resize::Axis axis{stretch.axis,
                      stretch.to,
                      is_nearest() ? rounded(stretch, exact) : exact,
                      {},
                      filter_.taps()};
    const Expr squeeze = minimum(stretch.scale(), 1);
    if (is_nearest() || !call_.flag("antialias") || squeeze.is(1) || stretch.to.is(0)) return axis;
    axis.squeeze = squeeze;
    const Expr reach = apply(Op::Ceil, static_cast<double>(filter_.taps()) / 2 / squeeze);
    // An output of one element has the widest filter; an empty one would have no bound.
    axis.taps = clamp(call_.builder().size_from(reach), 1, stretch.from * filter_.taps() + 1) * 2;
    return axis;
  }

  Value on_integers(const Resize& op, Value x) const {
    const DType type = x.dtype();
    const Value exact =
        call_.builder().add(op, {cast(x, size_of(type) < 4 ? DType::F32 : DType::F64)});
    return map([&](In y) { return saturated(apply(Op::Round, y), type); }, exact);
  }

  Value extrapolated(Value y) const {
    const Value inside = generate(call_.builder(), {DType::Bool, y.shape()}, [&](const Index& at) {
      Expr all = truth(true);
      for (const Stretch& stretch : stretches_) {
        if (repetitions(stretch) > 0) continue;
        const Expr exact = position(stretch, at[stretch.axis], coordinates_);
        all = all & (exact >= 0) & (exact <= real_value(stretch.from - 1));
      }
      return all;
    });
    return where(inside, y,
                 scalar(call_.builder(), call_.real("extrapolation_value", 0), y.dtype()));
  }

  const Call& call_;
  Value x_;
  Filter filter_;
  Coordinates coordinates_ = Coordinates::Asymmetric;
  Rounding rounding_ = Rounding::TowardsInput;
  std::vector<Stretch> stretches_;
};

Results grid_sample(const Call& call) {
  // Opset 20 renamed the modes.
  constexpr Filter::Kind kKinds[] = {Filter::Kind::Linear, Filter::Kind::Linear,
                                     Filter::Kind::Cubic, Filter::Kind::Cubic,
                                     Filter::Kind::Nearest};
  const Filter filter{
      kKinds[call.choice("mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"})]};
  const auto outside =
      GridSample::Outside(call.choice("padding_mode", {"zeros", "border", "reflection"}));
  return call.builder().add(GridSample(filter, outside, call.flag("align_corners")),
                            {call[0], call[1]});
}

Results affine_grid(const Call& call) {
  const Shape sizes = call.sizes_of(call[1]);
  if (sizes.size() != 4 && sizes.size() != 5)
    fail(Code::InvalidModel, "expected 4 or 5 sizes, got {}", sizes);
  const int64_t rank = std::ssize(sizes) - 2;
  const Shape image = part_of(sizes, 2, sizes.size());
  expect_shape(call[0], {sizes[0], rank, rank + 1});
  const Value theta =
      reshape(widened(call[0]), Shape{call[0].size(0)} + Shape(rank, 1) + Shape{rank, rank + 1});

  // Theta's columns apply to the last axis first, and end with the translation.
  Value grid = pick(theta, rank + 2, rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto coordinate = [&](In factor, In index) {
      const Expr at = cast(index, factor->type);
      const Expr size = cast(index_value(image[axis]), factor->type);
      return factor * (call.flag("align_corners") ? at * 2 / maximum(size - 1, 1) - 1
                                                  : (at * 2 + 1) / size - 1);
    };
    grid = grid + map(coordinate, pick(theta, rank + 2, rank - 1 - axis),
                      indices_along(call.builder(), image + Shape{1}, axis));
  }
  return cast(grid, call[0].dtype());
}

constexpr Operator kSamplingOperators[] = {
    {"Resize", [](const Call& call) -> Results { return Resizer(call, call.opset() < 11).lower(); },
     4},
    {"Upsample", [](const Call& call) -> Results { return Resizer(call, true).lower(); }, 2, 7},
    {"GridSample", grid_sample, 2},
    {"AffineGrid", affine_grid, 2},
    {"com.microsoft.GridSample", grid_sample, 2},
};

}  // namespace

std::span<const Operator> sampling_operators() { return kSamplingOperators; }

}  // namespace keel::core::onnx
