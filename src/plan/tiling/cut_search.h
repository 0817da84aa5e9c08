// Choosing how one sweep is cut into tiles.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "plan/tiling/estimator.h"

namespace keel::core::tiling {

struct CutOption {
  Cut cut;
  double bytes = 0;
  double seconds = 0;
};

class CutSearch {
 public:
  // By the count of tiles, and whether they are square.
  using Estimates = std::map<std::pair<int64_t, bool>, Estimate>;

  // The most kernels that the sweep's tiles may have in all.
  struct Launches {
    double to_fit_budget = 0;
    double to_fit_cache = 0;
  };

  // `bands` is only called if an estimate is not yet known.
  CutSearch(const Dataflow& flow, std::function<Bands()> bands, Estimates& known)
      : flow_(flow), bands_(std::move(bands)), known_(known) {}

  CutOption option(const Cut& cut);
  // If none fits, the smallest.
  CutOption fastest(double bytes, const Launches& most);

 private:
  const Estimate& estimate(const Cut& cut);
  // The fewest tiles that fit, from those of `least` on.
  CutOption fewest(double bytes, const Cut& least, double launches);

  const Dataflow& flow_;
  std::function<Bands()> bands_;
  Estimates& known_;
  std::optional<Estimator> estimator_;
};

}  // namespace keel::core::tiling
