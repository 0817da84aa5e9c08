#include "vision/model/resampling.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace keel::vision {
namespace {

double weight_at(double distance, Filter filter) {
  const double x = std::abs(distance);
  if (filter != Filter::Bicubic) return std::max(1 - x, 0.0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

double widening(const Placement& axis, Filter filter) {
  return filter == Filter::Linear ? 1 : std::max(axis.scale(), 1.0);
}

double reach(const Placement& axis, Filter filter) {
  return (filter == Filter::Bicubic ? 2 : 1) * widening(axis, filter);
}

// A power of two, so that few shapes occur.
int64_t tap_count(const Placement& axis, Filter filter) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::ceil(2 * reach(axis, filter)))));
}

}  // namespace

Taps::Taps(const Placement& axis, Filter filter)
    : indices(Tensor::zeros(KEEL_INT32, {tap_count(axis, filter), axis.target})),
      weights(Tensor::zeros(KEEL_FLOAT32, indices.shape())) {
  const int64_t count = tap_count(axis, filter);
  const double scale = axis.scale();
  const double width = widening(axis, filter);
  const double radius = reach(axis, filter);
  const std::span<int32_t> all_indices = indices.data<int32_t>();
  const std::span<float> all_weights = weights.data<float>();
  const int64_t end = std::min(axis.target, axis.offset + axis.resized);
  for (int64_t position = std::max<int64_t>(axis.offset, 0); position < end; ++position) {
    const double centre = (static_cast<double>(position - axis.offset) + 0.5) * scale - 0.5;
    const int64_t first =
        std::max<int64_t>(static_cast<int64_t>(std::floor(centre - radius)) + 1, 0);
    float total = 0;
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t index = first + tap;
      const int64_t entry = tap * axis.target + position;
      all_indices[entry] = static_cast<int32_t>(std::min(index, axis.source - 1));
      if (index < axis.source)
        total += all_weights[entry] =
            static_cast<float>(weight_at((static_cast<double>(index) - centre) / width, filter));
    }
    for (int64_t tap = 0; tap < count; ++tap) all_weights[tap * axis.target + position] /= total;
  }
}

}  // namespace keel::vision
