// A step as loops around one scalar formula: what the fast backends generate or interpret.
//
//   for each value of the `kept` variables:
//     for each of `reductions`, in order: combine its body over all values of the `row` variables
//     if `reduces`: store once; otherwise store for each value of the `row` variables
//
// To store is: if (stores) output[address] = value. Each variable runs from 0 to its extent, which
// holds no variable. Addresses count elements from the start of an operand's buffer, so layouts
// and windows are already accounted for. A held count is a symbol like any other.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/expr.h"
#include "graph/requirement.h"

namespace keel::core {

// What a Check reports.
struct Fault {
  OriginPtr origin;
  std::string message;

  [[noreturn]] void raise() const;
};

struct LoopNest {
  Index kept;  // Variable atoms, outermost in memory first.
  Index row;
  bool row_is_innermost = false;  // In memory. Otherwise `kept`'s last variable is.
  bool reduces = false;
  std::vector<Expr> reductions;  // The Across nodes; a body uses only earlier ones.
  // Variables that no loop runs over, by id: each stands for an int64 computed from the data and
  // from variables that are in scope wherever it is used.
  std::map<int, Expr> computed;
  Expr value;
  Dim address;
  Expr stores;
  std::vector<Fault> faults;  // By a Check's slot.

  // With numbers for all symbols.
  LoopNest specialised(const Bindings& bindings) const;
  LoopNest rewritten(Substitution substitution) const;
  // Joins neighbouring loops that could as well be one.
  void merge_loops();
  // Visits each distinct expression node.
  void for_each_node(const std::function<void(const Expr&)>& visit) const;
};

inline const Dim& extent_of(const Dim& variable) { return variable.atom()->a; }
inline int id_of(const Dim& variable) { return variable.atom()->id; }
Shape extents_of(const Index& variables);

}  // namespace keel::core
