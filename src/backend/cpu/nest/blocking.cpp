#include "backend/cpu/nest/blocking.h"

#include <algorithm>
#include <optional>

#include "backend/cpu/nest/splitting.h"
#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// A loop shorter than this wastes most of a vector.
constexpr int64_t kFewestLanes = 8;
constexpr int64_t kWidestVector = 16;

// Innermost in memory first.
Index loops_outwards(const LoopNest& nest) {
  Index loops(nest.kept.rbegin(), nest.kept.rend());
  const bool after_first = !nest.row_is_innermost && !loops.empty();
  loops.insert(loops.begin() + after_first, nest.row.rbegin(), nest.row.rend());
  return loops;
}

// The first loop that is long enough, or else the longest.
Dim first_of_length(const Index& loops, int64_t enough) {
  Dim best = 0;
  for (const Dim& loop : loops)
    if (length_of(best) < std::min(enough, length_of(loop))) best = loop;
  return best;
}

int64_t stride_along(const Dim& address, const Dim& variable) {
  for (const Term& term : address.terms())
    if (term.factors.size() == 1 && term.factors[0]->fingerprint == variable.atom()->fingerprint)
      return term.coefficient;
  return 0;
}

// A loop that runs along the cache lines of an operand whose lanes lie apart.
std::optional<Dim> transposing_loop(const LoopNest& nest, const Dim& lanes, const Index& others) {
  std::optional<Dim> found;
  const auto consider = [&](const Dim& address) {
    if (stride_along(address, lanes) <= 1) return;
    for (const Dim& loop : others)
      if (stride_along(address, loop) == 1) found = loop;
  };
  nest.for_each_node([&](const Expr& x) {
    if (x->op == Op::Load) consider(x->dim);
  });
  consider(nest.address);
  return found;
}

// Equal parts of at most about `most`, in whole vectors where possible.
BlockAxis cut(const Dim& variable, int64_t most) {
  const int64_t length = length_of(variable);
  const int64_t part = even_part(length, most);
  return {variable, std::min(length, part < kFewestLanes ? part : round_up(part, kWidestVector))};
}

}  // namespace

Blocking choose_blocking(const LoopNest& nest, int64_t elements) {
  Index loops = loops_outwards(nest);
  const Dim lanes = first_of_length(loops, kFewestLanes);
  if (lanes.is(0)) return {};
  std::erase(loops, lanes);
  // Rows that would leave the block almost empty are no use, wherever they lie.
  std::optional<Dim> transposing = transposing_loop(nest, lanes, loops);
  if (transposing && length_of(*transposing) < ceil_div(elements / 8, length_of(lanes)))
    transposing.reset();
  const Dim rows =
      transposing.value_or(first_of_length(loops, ceil_div(elements / 4, length_of(lanes)) + 1));

  // Rows share what is computed for each lane, but a reduction whose lanes fit in one block
  // computes its operand only once.
  const int64_t fewest_rows = std::min(length_of(rows), transposing ? kWidestVector : 4);
  const bool reduces_lanes = std::ranges::count(nest.row, lanes) > 0 && !transposing;
  const BlockAxis lane_axis = cut(lanes, reduces_lanes ? 2 * elements : elements / fewest_rows);
  const int64_t most_rows = std::max(elements / lane_axis.size, reduces_lanes ? 1 : fewest_rows);
  return {cut(rows, most_rows), lane_axis};
}

}  // namespace keel::core::cpu
