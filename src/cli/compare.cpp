#include "cli/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/terminal.h"

namespace keel::cli {
namespace {

Shape position_of(size_t offset, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    position[axis] = static_cast<int64_t>(offset % shape[axis]);
  return position;
}

// Both tensors hold elements of T.
template <class T, class Matches>
std::optional<std::string> compare(const Tensor& actual, const Tensor& expected, Matches matches) {
  const std::span<const T> got = actual.data<T>();
  const std::span<const T> wanted = expected.data<T>();
  size_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < got.size(); ++i)
    if (!matches(got[i], wanted[i]) && count++ == 0) first = i;
  if (count == 0) return std::nullopt;

  constexpr const char* kValues =
      std::is_integral_v<T> ? "{}, expected {}" : "{:.9g}, expected {:.9g}";
  return fmt::format("{} of {} values differ; the first, at {}, is {}", count, got.size(),
                     shape_text(position_of(first, actual.shape())),
                     fmt::format(kValues, got[first], wanted[first]));
}

std::optional<std::string> compare_floats(const Tensor& actual, const Tensor& expected,
                                          Tolerance tolerance, double absolute, double relative) {
  if (tolerance.of_largest) absolute = relative = 0;
  absolute = tolerance.absolute.value_or(absolute);
  relative = tolerance.relative.value_or(relative);

  const Tensor wide = expected.cast(KEEL_FLOAT64);
  double largest = 0;
  for (const double value : wide.data<double>())
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  absolute += tolerance.of_largest.value_or(0) * largest;

  return compare<double>(actual.cast(KEEL_FLOAT64), wide, [&](double got, double wanted) {
    if (std::isnan(wanted)) return std::isnan(got);
    if (std::isinf(wanted)) return got == wanted;
    return std::abs(got - wanted) <= absolute + relative * std::abs(wanted);
  });
}

}  // namespace

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           const Tolerance& tolerance) {
  if (actual.dtype() != expected.dtype())
    return fmt::format("the type is {}, expected {}", keel_dtype_name(actual.dtype()),
                       keel_dtype_name(expected.dtype()));
  if (actual.shape() != expected.shape())
    return fmt::format("the shape is {}, expected {}", shape_text(actual.shape()),
                       shape_text(expected.shape()));
  switch (expected.dtype()) {
    case KEEL_FLOAT16:
    case KEEL_BFLOAT16: return compare_floats(actual, expected, tolerance, 1e-2, 1e-2);
    case KEEL_FLOAT32:
    case KEEL_FLOAT64: return compare_floats(actual, expected, tolerance, 1e-4, 1e-3);
    case KEEL_UINT64: return compare<uint64_t>(actual, expected, std::equal_to());
    default:
      return compare<int64_t>(actual.cast(KEEL_INT64), expected.cast(KEEL_INT64), std::equal_to());
  }
}

}  // namespace keel::cli
