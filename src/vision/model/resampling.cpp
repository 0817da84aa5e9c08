#include "vision/model/resampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace keel::vision {
namespace {

constexpr double kPi = std::numbers::pi;

double triangle(double x) { return std::max(1 - std::abs(x), 0.0); }
double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

// Keys' cubic convolution, whose slope at 1 is `a`.
double cubic(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// A filter at the scale of one axis.
class Kernel {
 public:
  Kernel(const Placement& axis, Filter filter)
      : axis_(axis), filter_(filter == Filter::TorchCubic ? Filter::Cubic : filter) {
    const double shrinking = std::max(axis.scale(), 1.0);
    if (filter >= Filter::Box && filter <= Filter::Lanczos) width_ = shrinking;
    if (filter == Filter::Gaussian) sigma_ = (shrinking - 1) / 2;
  }

  double radius() const {
    switch (filter_) {
      case Filter::Nearest:
      case Filter::Box: return 0.5 * width_;
      case Filter::Cubic:
      case Filter::Bicubic: return 2 * width_;
      case Filter::Lanczos: return 3 * width_;
      default: return width_ + blur_radius();
    }
  }

  // In the source, of a position in the resized image. Where a rounding error can choose another
  // pixel, the arithmetic is float32, as in the originals.
  double centre(int64_t position) const {
    const auto real = [](int64_t number) { return static_cast<float>(number); };
    const double middle = static_cast<double>(position) + 0.5;
    if (filter_ == Filter::Darknet)
      return real(position) * (real(axis_.source - 1) / std::max(real(axis_.resized - 1), 1.0F));
    if (filter_ != Filter::Nearest) return middle * axis_.scale() - 0.5;
    const auto inside = static_cast<float>(middle * (real(axis_.source) / real(axis_.resized)));
    return std::min(std::floor(inside), real(axis_.source - 1));
  }

  // Up to a factor that all of a centre's taps share.
  double weight(int64_t index, double centre) const {
    const double x = (static_cast<double>(index) - centre) / width_;
    if (sigma_ > 0) {
      const double share = centre - std::floor(centre);
      return (1 - share) * blur(std::round(x + share)) + share * blur(std::round(x + share) - 1);
    }
    if (filter_ != Filter::Cubic && (index < 0 || index >= axis_.source)) return 0;
    switch (filter_) {
      case Filter::Nearest:
      case Filter::Box: return x > -0.5 && x <= 0.5 ? 1 : 0;
      case Filter::Hamming:
        return std::abs(x) < 1 ? sinc(x) * (0.54 + 0.46 * std::cos(kPi * x)) : 0;
      case Filter::Cubic: return cubic(x, -0.75);
      case Filter::Bicubic: return cubic(x, -0.5);
      case Filter::Lanczos: return std::abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
      default: return triangle(x);
    }
  }

  // The pixel that stands for one outside the source. The blur mirrors, and the others repeat.
  int64_t inside(int64_t index) const {
    const int64_t last = axis_.source - 1;
    if (sigma_ > 0) index = last - std::abs(last - std::abs(index));
    return std::clamp<int64_t>(index, 0, last);
  }

 private:
  double blur_radius() const { return std::ceil(3 * sigma_); }
  double blur(double x) const {
    return std::abs(x) <= blur_radius() ? std::exp(-x * x / (2 * sigma_ * sigma_)) : 0;
  }

  Placement axis_;
  Filter filter_;
  double width_ = 1;
  double sigma_ = 0;
};

// A power of two, so that few shapes occur.
int64_t tap_count(const Kernel& kernel) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::ceil(2 * kernel.radius()))));
}

}  // namespace

Taps::Taps(const Placement& axis, Filter filter, bool is_vertical)
    : indices(Tensor::zeros(KEEL_INT32, {tap_count(Kernel(axis, filter)), axis.target})),
      weights(Tensor::zeros(KEEL_FLOAT32, indices.shape())) {
  const Kernel kernel(axis, filter);
  const int64_t count = tap_count(kernel);
  const int64_t last = axis.source - axis.padding - 1;
  const std::span<int32_t> all_indices = indices.data<int32_t>();
  const std::span<float> all_weights = weights.data<float>();
  std::vector<double> own(count);
  const int64_t end = std::min(axis.target, axis.offset + axis.resized);
  for (int64_t position = std::max<int64_t>(axis.offset, 0); position < end; ++position) {
    const double centre = kernel.centre(position - axis.offset);
    const int64_t first = static_cast<int64_t>(std::floor(centre - kernel.radius())) + 1;
    double total = 0;
    for (int64_t tap = 0; tap < count; ++tap)
      total += own[tap] = kernel.weight(first + tap, centre);
    // Darknet gives its last row only the upper tap. That row is nearly black if its centre rounds
    // to just above the image's last, and scores follow it.
    if (filter == Filter::Darknet && is_vertical && position + 1 == axis.offset + axis.resized)
      own[1] = 0;
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t index = kernel.inside(first + tap);
      const int64_t entry = tap * axis.target + position;
      all_indices[entry] = static_cast<int32_t>(axis.first + std::min(index, last));
      if (index <= last) all_weights[entry] = static_cast<float>(own[tap] / total);
    }
  }
}

}  // namespace keel::vision
