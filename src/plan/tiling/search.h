// Choosing where sweeps end, into how many tiles each is cut, and what is kept between them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/tiling/bands.h"

namespace keel::core::tiling {

struct Draft {
  struct Stage {
    Span parts;
    int64_t tiles = 1;
  };

  Policy policy;
  std::vector<Stage> stages;  // They cover the steps, in order.
  double bytes = 0;           // Estimated, as is the next.
  double slowdown = 1;
};

class Search {
 public:
  // It tries about `cuts` places at which to end a sweep.
  Search(Dataflow& flow, const std::vector<Locality>& localities, size_t cuts);

  // The fastest draft that is estimated to fit, unless it is too slow to be of use.
  std::optional<Draft> within(double bytes);
  // One that computes only its halos twice, if its use of the cache makes it faster than no tiles.
  std::optional<Draft> for_cache(double bytes);

 private:
  struct Option {
    int64_t tiles = 1;
    Estimate estimate;
  };

  // What is known under one policy. None of it depends on the budget.
  struct Table {
    Homes homes;
    std::map<std::tuple<size_t, size_t, int64_t>, Option> options;
  };

  std::vector<Policy> policies_for(double bytes) const;
  std::optional<Draft> within(double bytes, const Policy& policy, double most_seconds);
  // The fewest tiles that fit. If none do, the most that stay within `launches`.
  Option fewest_tiles(Table& table, Span sweep, double bytes, double launches);
  // Those, or as many as fit the cache too.
  Option fastest_tiles(Table& table, Span sweep, double bytes, double launches);
  Table& table_of(const Policy& policy);

  Dataflow& flow_;
  const std::vector<Locality>& localities_;
  std::vector<size_t> cuts_;
  double untiled_seconds_ = 0;
  double port_seconds_ = 0;
  std::map<Policy, Table> tables_;
};

}  // namespace keel::core::tiling
