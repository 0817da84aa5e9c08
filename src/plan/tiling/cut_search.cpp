#include "plan/tiling/cut_search.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace keel::core::tiling {
namespace {

constexpr std::array<int64_t, 24> kTileCounts{1,  2,   3,   4,   5,   6,   8,   10,
                                              12, 16,  20,  24,  32,  40,  48,  64,
                                              96, 128, 192, 256, 384, 512, 768, 1024};
// Bands that are this much slower than a single tile are also tried square.
constexpr double kWorthSquaring = 1.15;
// Copies are overlapped if they take this share of a sweep's time, and then in so many tiles at
// least.
constexpr double kWorthOverlapping = 0.05;
constexpr int64_t kFewestOverlapped = 6;

}  // namespace

const Estimate& CutSearch::estimate(const Cut& cut) {
  const std::pair key{cut.tiles, cut.is_square && cut.tiles > 1};
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (!estimator_) estimator_.emplace(bands_());
  return known_[key] = estimator_->estimate(cut);
}

CutOption CutSearch::option(const Cut& cut) {
  const Estimate& known = estimate(cut);
  return {cut, known.bytes_with(cut), known.seconds_with(cut)};
}

CutOption CutSearch::fewest(double bytes, const Cut& least, double launches) {
  const auto at = [&](size_t i) {
    return option({kTileCounts[i], least.is_square, least.is_double_buffered});
  };
  const auto count = [](size_t i) { return static_cast<double>(kTileCounts[i]); };
  size_t too_few = std::ranges::lower_bound(kTileCounts, least.tiles) - kTileCounts.begin();
  if (at(too_few).bytes <= bytes) return at(too_few);
  const auto steps = static_cast<double>(estimate({}).steps);
  size_t enough = kTileCounts.size() - 1;
  while (enough > too_few && count(enough) * steps > launches) --enough;
  if (at(enough).bytes > bytes) return at(enough);
  // Bytes are about linear in 1 / tiles, so the first guess is mostly right.
  while (enough - too_few > 1) {
    const double share = (at(too_few).bytes - bytes) / (at(too_few).bytes - at(enough).bytes);
    const double guess = 1 / std::lerp(1 / count(too_few), 1 / count(enough), share);
    size_t middle = too_few + 1;
    while (middle + 1 < enough && count(middle) < guess) ++middle;
    (at(middle).bytes > bytes ? too_few : enough) = middle;
  }
  return at(enough);
}

CutOption CutSearch::fastest(double bytes, const Launches& most) {
  CutOption best = fewest(bytes, {}, most.to_fit_budget);
  const auto consider = [&](const CutOption& other) {
    const bool both_fit = best.bytes <= bytes && other.bytes <= bytes;
    if (both_fit ? other.seconds < best.seconds : other.bytes < best.bytes) best = other;
  };
  const auto kernel_seconds = [&](const Cut& cut) { return estimate(cut).kernel_seconds; };
  if (best.bytes > bytes || kernel_seconds(best.cut) > kWorthSquaring * kernel_seconds({}))
    consider(fewest(bytes, {.is_square = true}, most.to_fit_budget));
  if (best.bytes > bytes) return best;
  if (flow_.backend.is_discrete() &&
      kernel_seconds(best.cut) < (1 - kWorthOverlapping) * best.seconds)
    consider(fewest(bytes, {std::max(best.cut.tiles, kFewestOverlapped), best.cut.is_square, true},
                    most.to_fit_budget));
  if (const double cache = flow_.rates.cache_bytes; cache > 0 && cache < best.bytes)
    consider(fewest(cache, best.cut, std::min(most.to_fit_cache, most.to_fit_budget)));
  return best;
}

}  // namespace keel::core::tiling
