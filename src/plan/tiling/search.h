// Choosing where sweeps end, into how many tiles each is cut, and what is kept between them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/tiling/bands.h"

namespace keel::core::tiling {

// How a run is to be tiled. Its sizes and times are only estimates until it is assembled.
struct Tiling {
  struct SweepTiles {
    Span producers;
    int64_t tiles = 1;
  };

  Policy policy;
  std::vector<SweepTiles> sweeps;  // They cover the steps, in order.
  double bytes = 0;                // Of the arena.
  double slowdown = 1;             // Against an untiled run.
};

class Search {
 public:
  // It tries about `cuts` places at which to end a sweep.
  Search(Dataflow& flow, const std::vector<Locality>& localities, size_t cuts);

  // The fastest tiling that is estimated to fit, unless it is too slow to be of use.
  std::optional<Tiling> within(double bytes);
  // A tiling that recomputes nothing but halos, if fitting the CPU's cache makes it faster than an
  // untiled run.
  std::optional<Tiling> for_cache(double bytes);

 private:
  struct Option {
    int64_t tiles = 1;
    Estimate estimate;
  };

  // What is known under one policy. None of it depends on the budget.
  struct Table {
    Residency residency;
    std::map<std::tuple<size_t, size_t, int64_t>, Option> options;
  };

  std::vector<Policy> policies_for(double bytes) const;
  std::optional<Tiling> within(double bytes, const Policy& policy, double most_seconds);
  // The fewest tiles that fit `bytes`. If no count does, the most tiles that need at most
  // `launches` kernel launches.
  Option fewest_tiles(Table& table, Span sweep, double bytes, double launches);
  // As `fewest_tiles`, or more tiles if fitting the cache makes that faster.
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
