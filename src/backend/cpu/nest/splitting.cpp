#include "backend/cpu/nest/splitting.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/checked.h"
#include "graph/dim_bounds.h"

namespace keel::core::cpu {
namespace {

// Above the ids that lowering gives out.
constexpr int kFirstNewId = 1 << 30;
// These bound the time that preparing takes.
constexpr size_t kMostPieces = 16;
constexpr double kFewestElementsToCut = 1024;
constexpr double kFewestElementsToTrim = 1 << 17;
constexpr int64_t kLeastLengthOverBorder = 8;
// A Fold's loop is never an axis of the block, which a long row may need to be.
constexpr int64_t kLongestRowToCut = 64;

struct Split {
  Dim loop;
  int64_t number = 0;  // Where to cut it, or what to divide it by.
};

bool has(const Index& loops, const Dim& x) { return std::ranges::count(loops, x) > 0; }

// Visits each distinct atom of the nest's addresses and sizes.
void for_each_atom(const LoopNest& nest, const std::function<void(const Atom&)>& visit) {
  std::set<Fingerprint> seen;
  const std::function<void(const Dim&)> search = [&](const Dim& x) {
    for (const Term& term : x.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (!seen.insert(atom->fingerprint).second) continue;
        visit(*atom);
        search(atom->a);
        search(atom->b);
      }
    }
  };
  search(nest.address);
  nest.for_each_node([&](const Expr& x) { search(x->dim); });
}

// Without the computed variables that nothing uses, as after a cut.
LoopNest pruned(LoopNest nest) {
  std::map<int, Expr> unused = std::exchange(nest.computed, {});
  for (size_t known = SIZE_MAX; !unused.empty() && known != nest.computed.size();) {
    known = nest.computed.size();
    for_each_atom(nest, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Variable) nest.computed.insert(unused.extract(atom.id));
    });
  }
  return nest;
}

std::optional<Split> find_division(const LoopNest& nest, const Dim& spared) {
  std::optional<Split> found;
  for_each_atom(nest, [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::FloorDiv) return;
    const int64_t n = atom.b.value().value_or(0);
    const bool is_loop = has(nest.kept, atom.a) || has(nest.row, atom.a);
    if (is_loop && atom.a != spared && n > 1 && length_of(atom.a) > n && length_of(atom.a) % n == 0)
      found = {atom.a, n};
  });
  return found;
}

// Where conditions of the form `loop >= n` or `loop < n` change.
std::vector<Split> cuts_of(const LoopNest& nest, const Index& loops) {
  std::vector<Split> cuts;
  nest.for_each_node([&](const Expr& x) {
    if (x->op != Op::NonNegative) return;
    const int64_t constant = x->dim.constant();
    for (const Split& cut :
         {Split{x->dim - constant, -constant}, {constant - x->dim, constant + 1}})
      if (has(loops, cut.loop) && cut.number > 0 && cut.number < length_of(cut.loop))
        cuts.push_back(cut);
  });
  return cuts;
}

double elements_of(const LoopNest& nest) {
  double elements = 1;
  for (const Dim& loop : nest.kept) elements *= static_cast<double>(length_of(loop));
  return elements;
}

// The one that cuts its loop most evenly.
std::optional<Split> find_cut(const LoopNest& nest) {
  if (elements_of(nest) < kFewestElementsToCut) return std::nullopt;
  const std::vector<Split> cuts = cuts_of(nest, nest.kept);
  if (cuts.empty()) return std::nullopt;
  return std::ranges::max(cuts, {}, [](const Split& cut) {
    const int64_t length = length_of(cut.loop);
    return static_cast<double>(std::min(cut.number, length - cut.number)) / length;
  });
}

// A cut near one end of a loop, on whose longer side some condition always holds.
std::optional<Split> find_border(const LoopNest& nest) {
  std::optional<Split> widest;
  if (elements_of(nest) < kFewestElementsToTrim) return widest;
  int64_t widest_border = 0;
  nest.for_each_node([&](const Expr& x) {
    if (x->op != Op::NonNegative) return;
    for (const Term& term : x->dim.terms()) {
      const Dim loop(term.factors[0]);
      if (term.factors.size() > 1 || !has(nest.kept, loop)) continue;
      const int64_t lowest = range_of(x->dim).low;
      if (lowest < -Dim::kMaxExtent) continue;
      const int64_t border = ceil_div(-lowest, std::abs(term.coefficient));
      if (border <= widest_border || border > length_of(loop) / kLeastLengthOverBorder) continue;
      widest_border = border;
      widest = {loop, term.coefficient > 0 ? border : length_of(loop) - border};
    }
  });
  return widest;
}

// A short reduction over a concatenation becomes a Fold over each part.
LoopNest with_row_cut(LoopNest nest, int& id) {
  if (!nest.reduces || nest.reductions.size() != 1 || elements_of(nest) < kFewestElementsToCut ||
      product(extents_of(nest.row)).constant() > kLongestRowToCut)
    return nest;
  const std::vector<Split> cuts = cuts_of(nest, nest.row);
  if (cuts.empty()) return nest;
  const Dim& loop = cuts.front().loop;
  std::set<int64_t> ends{length_of(loop)};
  for (const Split& cut : cuts)
    if (cut.loop == loop) ends.insert(cut.number);
  if (ends.size() > kMostPieces) return nest;

  const Expr whole = nest.reductions[0];
  const std::map<int, Expr> computed = nest.computed;
  Expr total;
  int64_t begin = 0;
  for (const int64_t end : ends) {
    // Each part has its own copy of the row's variables, and of those computed from them.
    std::map<int, Dim> moved;
    Index variables;
    for (const Dim& old : nest.row) {
      variables.push_back(Dim::variable(id++, old == loop ? end - begin : length_of(old)));
      moved[id_of(old)] = variables.back() + (old == loop ? begin : 0);
    }
    std::erase(variables, Dim(0));
    std::map<int, int> copies;
    for (const auto& [old_id, formula] : computed) copies[old_id] = id++;
    Rewriter rewrite(Substitution([&](const Atom& leaf) -> std::optional<Dim> {
      if (moved.contains(leaf.id)) return moved.at(leaf.id);
      if (copies.contains(leaf.id)) return Dim::variable(copies.at(leaf.id), leaf.a);
      return std::nullopt;
    }));
    for (const auto& [old_id, formula] : computed)
      nest.computed[copies.at(old_id)] = rewrite(formula);
    Expr part = rewrite(whole[0]);
    if (!variables.empty())
      part = Expr({.op = Op::Fold,
                   .type = part->type,
                   .args = {part},
                   .combine = whole->combine,
                   .variables = variables});
    total = total ? apply(whole->combine, total, part) : part;
    begin = end;
  }
  nest.value = Rewriter([&](const Expr& x) { return x == whole ? total : x; })(nest.value);
  nest.reductions.clear();
  nest.row.clear();
  nest.row_is_innermost = false;
  return pruned(std::move(nest));
}

// `parts` take the place of the loop, whose variable is then `value`.
LoopNest with_loop_replaced(LoopNest nest, const Dim& loop, const Index& parts, const Dim& value) {
  for (Index* loops : {&nest.kept, &nest.row})
    if (const auto place = std::ranges::find(*loops, loop); place != loops->end())
      loops->insert(loops->erase(place), parts.begin(), parts.end());
  return pruned(nest.rewritten(Substitution::of_variables({{id_of(loop), value}})));
}

// The nests before the cut and from it on.
std::pair<LoopNest, LoopNest> cut_in_two(const LoopNest& nest, const Split& cut, int& id) {
  const Dim head = Dim::variable(id++, cut.number);
  const Dim tail = Dim::variable(id++, length_of(cut.loop) - cut.number);
  std::pair halves{with_loop_replaced(nest, cut.loop, {head}, head),
                   with_loop_replaced(nest, cut.loop, {tail}, tail + cut.number)};
  halves.first.merge_loops();
  halves.second.merge_loops();
  return halves;
}

}  // namespace

SplitNest split_loops(const LoopNest& nest, SplitOptions options) {
  int id = kFirstNewId;
  SplitNest split;
  std::vector<LoopNest> pending{nest};
  while (!pending.empty()) {
    LoopNest piece = std::move(pending.back());
    pending.pop_back();
    const bool may_cut = split.parts.size() + pending.size() + 1 < kMostPieces;
    const Index& inner_loops = piece.row_is_innermost ? piece.row : piece.kept;
    const Dim innermost = inner_loops.empty() ? 0 : inner_loops.back();
    if (const auto cut = may_cut ? find_cut(piece) : std::nullopt) {
      auto [head, tail] = cut_in_two(piece, *cut, id);
      pending.push_back(std::move(tail));
      pending.push_back(std::move(head));
    } else if (const auto division =
                   find_division(piece, options.divides_innermost ? 0 : innermost)) {
      const Dim outer = Dim::variable(id++, length_of(division->loop) / division->number);
      const Dim inner = Dim::variable(id++, division->number);
      pending.push_back(with_loop_replaced(piece, division->loop, {outer, inner},
                                           outer * division->number + inner));
      split.has_divided_innermost |= division->loop == innermost;
    } else if (const auto edge =
                   may_cut && options.cuts_borders ? find_border(piece) : std::nullopt) {
      auto [border, interior] = cut_in_two(piece, *edge, id);
      if (2 * edge->number > length_of(edge->loop)) std::swap(border, interior);
      split.parts.push_back(std::move(border));
      pending.push_back(std::move(interior));
    } else {
      split.parts.push_back(with_row_cut(std::move(piece), id));
    }
  }
  return split;
}

}  // namespace keel::core::cpu
