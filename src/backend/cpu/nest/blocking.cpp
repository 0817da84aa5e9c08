#include "backend/cpu/nest/blocking.h"

#include <algorithm>
#include <optional>
#include <set>

#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// Above the ids that lowering gives out.
constexpr int kFirstSplitId = 1 << 30;
// A loop shorter than this wastes most of a vector.
constexpr int64_t kFewestLanes = 8;
constexpr int64_t kWidestVector = 16;

int64_t length_of(const Dim& variable) {
  return variable.is(0) ? 1 : extent_of(variable).constant();
}

bool is_loop(const LoopNest& nest, const Dim& x) {
  return std::ranges::count(nest.kept, x) + std::ranges::count(nest.row, x) > 0;
}

// Finds an atom `variable / n` that splitting a loop would remove.
class DivisionFinder {
 public:
  explicit DivisionFinder(const LoopNest& nest) : nest_(nest) {
    search(nest.address);
    nest.for_each_node([&](const Expr& x) { search(x->dim); });
  }

  AtomPtr found;

 private:
  void search(const Dim& x) {
    for (const Term& term : x.terms())
      for (const AtomPtr& atom : term.factors) search(atom);
  }

  void search(const AtomPtr& atom) {
    if (atom->is_leaf() || !seen_.insert(atom->fingerprint).second) return;
    const int64_t n = atom->b.value().value_or(0);
    if (atom->kind == Atom::Kind::FloorDiv && n > 1 && is_loop(nest_, atom->a) &&
        length_of(atom->a) > n && length_of(atom->a) % n == 0)
      found = atom;
    search(atom->a);
    search(atom->b);
  }

  const LoopNest& nest_;
  std::set<Fingerprint> seen_;
};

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

LoopNest with_divided_loops_split(LoopNest nest) {
  for (int id = kFirstSplitId; const AtomPtr division = DivisionFinder(nest).found; id += 2) {
    const Dim& whole = division->a;
    const int64_t n = division->b.constant();
    const Dim outer = Dim::variable(id, length_of(whole) / n);
    const Dim inner = Dim::variable(id + 1, n);
    for (Index* loops : {&nest.kept, &nest.row}) {
      const auto place = std::ranges::find(*loops, whole);
      if (place == loops->end()) continue;
      *place = inner;
      loops->insert(place, outer);
    }
    nest = nest.rewritten(Substitution::of_variables({{id_of(whole), outer * n + inner}}));
  }
  return nest;
}

Blocking choose_blocking(const LoopNest& nest, int64_t elements) {
  Index loops = loops_outwards(nest);
  const Dim lanes = first_of_length(loops, kFewestLanes);
  if (lanes.is(0)) return {};
  std::erase(loops, lanes);
  const std::optional<Dim> transposing = transposing_loop(nest, lanes, loops);
  const Dim rows = transposing
                       ? *transposing
                       : first_of_length(loops, ceil_div(elements / 4, length_of(lanes)) + 1);

  // Rows share what is computed for each lane, but a reduction whose lanes fit in one block
  // computes its operand only once.
  const int64_t fewest_rows = std::min(length_of(rows), transposing ? kWidestVector : 4);
  const bool reduces_lanes = std::ranges::count(nest.row, lanes) > 0 && !transposing;
  const BlockAxis lane_axis = cut(lanes, reduces_lanes ? 2 * elements : elements / fewest_rows);
  return {cut(rows, elements / lane_axis.size), lane_axis};
}

}  // namespace keel::core::cpu
