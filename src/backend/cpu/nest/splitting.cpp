#include "backend/cpu/nest/splitting.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace keel::core::cpu {
namespace {

// Above the ids that lowering gives out.
constexpr int kFirstNewId = 1 << 30;
// These bound the time that preparing takes.
constexpr size_t kMostPieces = 16;
constexpr double kFewestElementsToCut = 1024;

struct Split {
  Dim loop;
  int64_t number = 0;  // Where to cut it, or what to divide it by.
};

bool has(const Index& loops, const Dim& x) { return std::ranges::count(loops, x) > 0; }

class DivisionFinder {
 public:
  explicit DivisionFinder(const LoopNest& nest) : nest_(nest) {
    search(nest.address);
    nest.for_each_node([&](const Expr& x) { search(x->dim); });
  }

  std::optional<Split> found;

 private:
  void search(const Dim& x) {
    for (const Term& term : x.terms())
      for (const AtomPtr& atom : term.factors) search(*atom);
  }

  void search(const Atom& atom) {
    if (atom.is_leaf() || !seen_.insert(atom.fingerprint).second) return;
    const int64_t n = atom.b.value().value_or(0);
    const bool is_loop = has(nest_.kept, atom.a) || has(nest_.row, atom.a);
    if (atom.kind == Atom::Kind::FloorDiv && is_loop && n > 1 && length_of(atom.a) > n &&
        length_of(atom.a) % n == 0)
      found = {atom.a, n};
    search(atom.a);
    search(atom.b);
  }

  const LoopNest& nest_;
  std::set<Fingerprint> seen_;
};

// The condition of the form `loop >= n` or `loop < n` that cuts its loop most evenly.
std::optional<Split> find_cut(const LoopNest& nest) {
  double elements = 1;
  for (const Dim& loop : nest.kept) elements *= static_cast<double>(length_of(loop));
  std::optional<Split> best;
  if (elements < kFewestElementsToCut) return best;
  const auto smaller_share = [](const Split& cut) {
    const int64_t length = length_of(cut.loop);
    return static_cast<double>(std::min(cut.number, length - cut.number)) / length;
  };
  nest.for_each_node([&](const Expr& x) {
    if (x->op != Op::NonNegative) return;
    const int64_t constant = x->dim.constant();
    for (const Split& cut :
         {Split{x->dim - constant, -constant}, {constant - x->dim, constant + 1}})
      if (has(nest.kept, cut.loop) && smaller_share(cut) > (best ? smaller_share(*best) : 0))
        best = cut;
  });
  return best;
}

// `parts` take the place of the loop, whose variable is then `value`.
LoopNest with_loop_replaced(LoopNest nest, const Dim& loop, const Index& parts, const Dim& value) {
  for (Index* loops : {&nest.kept, &nest.row})
    if (const auto place = std::ranges::find(*loops, loop); place != loops->end())
      loops->insert(loops->erase(place), parts.begin(), parts.end());
  return nest.rewritten(Substitution::of_variables({{id_of(loop), value}}));
}

}  // namespace

std::vector<LoopNest> split_loops(const LoopNest& nest) {
  std::vector<LoopNest> pieces{nest};
  int id = kFirstNewId;
  for (size_t i = 0; i < pieces.size();) {
    if (const auto cut = pieces.size() < kMostPieces ? find_cut(pieces[i]) : std::nullopt) {
      const Dim head = Dim::variable(id++, cut->number);
      const Dim tail = Dim::variable(id++, length_of(cut->loop) - cut->number);
      pieces.push_back(with_loop_replaced(pieces[i], cut->loop, {tail}, tail + cut->number));
      pieces[i] = with_loop_replaced(pieces[i], cut->loop, {head}, head);
      pieces.back().merge_loops();
      pieces[i].merge_loops();
    } else if (const auto division = DivisionFinder(pieces[i]).found) {
      const Dim outer = Dim::variable(id++, length_of(division->loop) / division->number);
      const Dim inner = Dim::variable(id++, division->number);
      pieces[i] = with_loop_replaced(pieces[i], division->loop, {outer, inner},
                                     outer * division->number + inner);
    } else {
      ++i;
    }
  }
  return pieces;
}

}  // namespace keel::core::cpu
