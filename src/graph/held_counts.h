// A held count is a size that the data decide and that stays on the device. The host knows only
// its capacity, the most that it can be, and plans memory and grids for that.
#pragma once

#include <map>
#include <set>

#include "graph/graph.h"

namespace keel::core {

class HeldCounts {
 public:
  HeldCounts() = default;
  // Those that the graph's Count nodes hold.
  explicit HeldCounts(const Graph& graph);
  // `most` may depend on counts that were added earlier.
  void add(int symbol, const Dim& most);

  bool empty() const { return capacities_.empty(); }
  bool contains(int symbol) const { return capacities_.contains(symbol); }
  // The ids of those that a size depends on. A later count has a greater id.
  std::set<int> in(const Dim& size) const;
  bool are_in(const Dim& size) const { return !in(size).empty(); }
  bool are_in(const Shape& shape) const;

  // With every count at its capacity.
  Dim capacity(const Dim& size) const;
  Shape capacity(const Shape& shape) const;
  // Whether no counts can make the size greater than that. False means that no proof was found.
  bool is_bounded(const Dim& size) const { return is_bounded(size, 0); }

 private:
  bool is_bounded(const Dim& size, int expansions) const;
  bool is_bounded(const Atom& atom, int expansions) const;

  std::map<int, Dim> capacities_;
};

}  // namespace keel::core
