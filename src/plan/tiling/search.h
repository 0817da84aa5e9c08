// Choosing where sweeps end, into how many tiles each is cut, and what is kept between them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/tiling/cut_search.h"

namespace keel::core::tiling {

// How a run is to be tiled. Its sizes and times are only estimates until it is assembled.
struct Tiling {
  struct SweepTiles {
    Span producers;
    Cut cut;
  };

  Policy policy;
  std::vector<SweepTiles> sweeps;  // They cover the steps, in order.
  double bytes = 0;                // Of the arena.
  double slowdown = 1;             // Against an untiled run.
};

class Search {
 public:
  // It tries about `ends` places at which to end a sweep.
  Search(Dataflow& flow, const std::vector<Locality>& localities, size_t ends);

  // The fastest tiling that is estimated to fit, unless it is too slow to be of use.
  std::optional<Tiling> within(double bytes);
  // A tiling that recomputes nothing but halos, if fitting the CPU's cache makes it faster than an
  // untiled run.
  std::optional<Tiling> for_cache(double bytes);

 private:
  // What is known under one policy. None of it depends on the budget.
  struct Table {
    Residency residency;
    std::vector<size_t> ends;  // Where a sweep may start or end.
    double input_seconds = 0;  // To copy the inputs that are kept.
    std::map<std::pair<size_t, size_t>, CutSearch::Estimates> estimates;  // By sweep.
  };

  std::vector<Policy> policies_for(double bytes) const;
  std::optional<Tiling> within(double bytes, const Policy& policy, double most_seconds);
  CutSearch cuts_of(Table& table, Span sweep);
  Table& table_of(const Policy& policy);

  Dataflow& flow_;
  const std::vector<Locality>& localities_;
  std::vector<size_t> ends_;
  std::vector<double> seconds_before_;  // Of an untiled run's kernels, by producer.
  double untiled_seconds_ = 0;
  std::map<Policy, Table> tables_;
};

}  // namespace keel::core::tiling
