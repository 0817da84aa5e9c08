#include "graph/held_counts.h"

#include <algorithm>

#include "graph/dim_bounds.h"

namespace keel::core {

HeldCounts::HeldCounts(const Graph& graph) {
  for (int id = 0; id < std::ssize(graph.symbols); ++id)
    if (graph.symbols[id].is_held) add(id, *graph.symbols[id].most);
}

void HeldCounts::add(int symbol, const Dim& most) {
  const Dim bound = max(capacity(most), 0);
  capacities_[symbol] = bound;
}

std::set<int> HeldCounts::in(const Dim& size) const {
  if (empty()) return {};
  std::set<int> ids = symbols_in(size);
  std::erase_if(ids, [&](int id) { return !contains(id); });
  return ids;
}

bool HeldCounts::are_in(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& size) { return are_in(size); });
}

Dim HeldCounts::capacity(const Dim& size) const {
  return are_in(size) ? Substitution::of_symbols(capacities_)(size) : size;
}

Shape HeldCounts::capacity(const Shape& shape) const {
  Shape sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), [&](const Dim& size) { return capacity(size); });
  return sizes;
}

// It is enough that no term falls as a count rises.
bool HeldCounts::is_bounded(const Dim& size, int expansions) const {
  constexpr int kMostExpansions = 4;
  for (const Term& term : size.terms()) {
    const Dim whole_term(0, {term});
    if (term.coefficient > 0 || !are_in(whole_term)) continue;
    // Slices subtract a clamped start, and x - min(a, b) is the greater of x - a and x - b.
    const Atom& atom = *term.factors.front();
    const bool chooses = atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max;
    if (term.factors.size() > 1 || !chooses || expansions == kMostExpansions) return false;
    return is_bounded(size - whole_term + atom.a * term.coefficient, expansions + 1) &&
           is_bounded(size - whole_term + atom.b * term.coefficient, expansions + 1);
  }
  for (const Term& term : size.terms()) {
    if (!are_in(Dim(0, {term}))) continue;
    for (const AtomPtr& factor : term.factors)
      if ((term.factors.size() > 1 && factor->range.low < 0) ||
          (are_in(Dim(factor)) && !is_bounded(*factor, expansions)))
        return false;
  }
  return true;
}

bool HeldCounts::is_bounded(const Atom& atom, int expansions) const {
  if (atom.is_leaf()) return true;
  if (atom.kind == Atom::Kind::FloorDiv && (are_in(atom.b) || !provably_nonnegative(atom.b)))
    return false;
  if (atom.kind == Atom::Kind::Broadcast && capacity(atom.a) != capacity(atom.b)) return false;
  return is_bounded(atom.a, expansions) && is_bounded(atom.b, expansions);
}

}  // namespace keel::core
