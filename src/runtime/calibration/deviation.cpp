#include "runtime/calibration/deviation.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace keel::core {

void Deviation::add(const std::vector<Tensor>& expected, const std::vector<Tensor>& got) {
  results_.resize(expected.size());
  for (size_t which = 0; which < expected.size(); ++which) {
    Sums& sums = results_[which];
    for (int64_t i = 0, count = expected[which].count(); i < count; ++i) {
      const double value = expected[which].real(i);
      if (!std::isfinite(value)) continue;
      const double error = got[which].real(i) - value;
      sums.count += 1;
      sums.values += value;
      sums.squares += value * value;
      sums.squared_errors += error * error;
    }
  }
}

float Deviation::relative() const {
  constexpr double kLargest = std::numeric_limits<float>::max();
  // Of the mean square, so that rounding alone is no loss to a result that is constant.
  constexpr double kLeastVariance = 1e-4;
  double worst = 0;
  for (const Sums& sums : results_) {
    if (sums.squared_errors == 0) continue;
    // One number has no spread, and is its own measure.
    const double centre = sums.count > 1 ? sums.values * sums.values / sums.count : 0;
    const double spread = std::max(sums.squares - centre, sums.squares * kLeastVariance);
    const double ratio = std::sqrt(sums.squared_errors / spread);
    worst = ratio < kLargest ? std::max(worst, ratio) : kLargest;
  }
  return static_cast<float>(worst);
}

}  // namespace keel::core
