#include "passes/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <tuple>
#include <vector>

namespace keel::core {
namespace {

struct Format {
  float epsilon;  // The spacing above one, unless that is less than the least.
  float least;
  float largest;

  float spacing(float x) const {
    constexpr uint32_t kExponent = 0x7f800000;
    return std::max(std::bit_cast<float>(std::bit_cast<uint32_t>(x) & kExponent) * epsilon, least);
  }
};

Format format_of(DType dtype) {
  if (dtype == DType::I8) return {0, 1, 127};
  if (dtype == DType::F8) return {0x1p-3F, 0x1p-9F, kLargestF8};
  if (dtype == DType::F16) return {0x1p-10F, 0x1p-24F, 0x1.ffcp15F};
  return {0x1p-10F, 0x1p-136F, 0x1.ffcp127F};
}

constexpr int kMostMoves = 3;

// Greedily lowers the sum of the squared errors plus the square of their sum.
void round_filter(std::span<float> filter, const Format& format, std::span<float> errors) {
  float total = 0;
  for (size_t i = 0; i < filter.size(); ++i) {
    errors[i] = 0;
    if (!(std::fabs(filter[i]) <= format.largest)) continue;
    const float spacing = format.spacing(filter[i]);
    const float error = std::rint(filter[i] / spacing) * spacing - filter[i];
    filter[i] += error;
    total += error;
    errors[i] = error;
  }
  for (int pass = 0; pass < kMostMoves; ++pass) {
    size_t best = 0;
    float best_gain = 0;
    float best_step = 0;
    for (size_t i = 0; i < filter.size(); ++i) {
      if (errors[i] == 0) continue;
      const float step = -std::copysign(format.spacing(filter[i] - errors[i]), errors[i]);
      const float gain = -step * (errors[i] + total + step);
      if (gain > best_gain) std::tie(best, best_gain, best_step) = std::tuple(i, gain, step);
    }
    if (best_step == 0) return;
    filter[best] += best_step;
    total += best_step;
    errors[best] = 0;
  }
}

}  // namespace

Tensor rounded_for_tensor_cores(const Tensor& weights, DType dtype, int64_t taps) {
  Tensor rounded = weights.converted(DType::F32);
  const std::span all(reinterpret_cast<float*>(rounded.data()), rounded.count());
  std::vector<float> errors(taps);
  const Format format = format_of(dtype);
  for (size_t start = 0; start < all.size(); start += taps)
    round_filter(all.subspan(start, taps), format, errors);
  return rounded;
}

}  // namespace keel::core
