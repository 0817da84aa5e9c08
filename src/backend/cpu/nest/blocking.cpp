#include "backend/cpu/nest/blocking.h"

#include <algorithm>
#include <vector>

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

std::vector<Dim> addresses_of(const LoopNest& nest) {
  std::vector<Dim> addresses;
  nest.for_each_node([&](const Expr& x) {
    if (x->op == Op::Load) addresses.push_back(x->dim);
  });
  addresses.push_back(nest.address);
  return addresses;
}

// Whether `rows` runs along the cache lines of an operand whose lanes lie apart.
bool transposes(const std::vector<Dim>& addresses, const Dim& rows, const Dim& lanes) {
  return !rows.is(0) && std::ranges::any_of(addresses, [&](const Dim& address) {
    return stride_along(address, lanes) > 1 && stride_along(address, rows) == 1;
  });
}

Dim likeliest_rows(const std::vector<Dim>& addresses, Index loops, const Dim& lanes,
                   int64_t elements) {
  std::erase(loops, lanes);
  // Rows that would leave the block almost empty are no use, wherever they lie.
  for (const Dim& loop : loops)
    if (transposes(addresses, loop, lanes) &&
        length_of(loop) >= ceil_div(elements / 8, length_of(lanes)))
      return loop;
  return first_of_length(loops, ceil_div(elements / 4, length_of(lanes)) + 1);
}

// Equal parts of at most about `most`, in whole vectors where possible.
BlockAxis cut(const Dim& variable, int64_t most) {
  const int64_t length = length_of(variable);
  const int64_t part = even_part(length, most);
  return {variable, std::min(length, part < kFewestLanes ? part : round_up(part, kWidestVector))};
}

}  // namespace

Blocking blocks_along(const LoopNest& nest, const BlockLoops& loops, int64_t elements) {
  const auto& [rows, lanes, is_outermost] = loops;
  if (lanes.is(0)) return {};
  // Rows share what is computed for each lane, but a reduction whose lanes fit in one block
  // computes its operand only once.
  const bool is_transposing = transposes(addresses_of(nest), rows, lanes);
  const int64_t fewest_rows = std::min(length_of(rows), is_transposing ? kWidestVector : 4);
  const bool reduces_lanes = std::ranges::count(nest.row, lanes) > 0 && !is_transposing;
  const BlockAxis lane_axis = cut(lanes, reduces_lanes ? 2 * elements : elements / fewest_rows);
  const int64_t most_rows = std::max(elements / lane_axis.size, reduces_lanes ? 1 : fewest_rows);
  return {cut(rows, most_rows), lane_axis, is_outermost};
}

std::optional<Blocking> with_lanes_divided(const LoopNest& nest, Blocking blocking, int64_t parts) {
  BlockAxis& lanes = blocking.lanes;
  if (parts < 2 || lanes.size <= kWidestVector ||
      std::ranges::count(nest.kept, lanes.variable) == 0)
    return std::nullopt;
  lanes.size = round_up(ceil_div(lanes.size, parts), kWidestVector);
  return blocking;
}

// One choice is varied at a time: the lanes, then the rows, then the order of the loops.
void search_block_loops(const LoopNest& nest, int64_t elements,
                        const std::function<bool(const BlockLoops&)>& is_better,
                        const std::function<bool()>& goes_on) {
  const Index loops = loops_outwards(nest);
  const std::vector<Dim> addresses = addresses_of(nest);
  const auto with_lanes = [&](const Dim& lanes) {
    return BlockLoops{lanes.is(0) ? lanes : likeliest_rows(addresses, loops, lanes, elements),
                      lanes};
  };
  const BlockLoops first = with_lanes(first_of_length(loops, kFewestLanes));
  is_better(first);
  BlockLoops best = first;
  const auto propose = [&](const BlockLoops& other) {
    if (goes_on() && is_better(other)) best = other;
  };
  for (const Dim& lanes : loops)
    if (lanes != first.lanes && length_of(lanes) >= kFewestLanes / 2) propose(with_lanes(lanes));
  const BlockLoops so_far = best;
  for (const Dim& rows : loops)
    if (rows != so_far.rows && rows != so_far.lanes) propose({rows, so_far.lanes});
  const auto is_other = [&](const Dim& loop) { return loop != best.rows && loop != best.lanes; };
  if (std::ranges::any_of(nest.kept, is_other)) propose({best.rows, best.lanes, true});
}

}  // namespace keel::core::cpu
