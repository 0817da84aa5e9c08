#include "backend/cuda/codegen/coarsening.h"

#include <algorithm>

#include "backend/cuda/codegen/formula_writer.h"
#include "passes/passes.h"

namespace keel::core::cuda {
namespace {

constexpr int64_t kMostNeighbours = 8;
constexpr int64_t kMostElements = 32;
constexpr int64_t kMostStackedTotals = 3;
// Limits on a thread's statements: with neighbours, and with a whole short axis.
constexpr int64_t kMostStatements = 1600;
constexpr int64_t kMostSharedStatements = 5000;
// A thread that has no more than this with a short axis takes neighbours as well.
constexpr int64_t kFewStatements = 100;
// Enough threads to keep any card from idling.
constexpr double kFewestBusyThreads = 1 << 14;

// By a loop variable's id: how many of its consecutive values one thread takes.
using Factors = std::map<int, int64_t>;

double elements_of(const LoopNest& nest) {
  return typical(product(extents_of(nest.kept)) * product(extents_of(nest.row)));
}

Factors vector_factors(const LoopNest& nest, DType output) {
  const Index& loops = nest.row_is_innermost ? nest.row : nest.kept;
  if (loops.empty()) return {};
  int64_t narrowest = size_of(output);
  int64_t statements = 0;
  bool has_loop = false;
  nest.for_each_node([&](const Expr& x) {
    ++statements;
    has_loop |= x->op == Op::Fold;
    if (x->op == Op::Load) narrowest = std::min(narrowest, size_of(x->stored));
  });
  int64_t width = std::min(kWidestAccess / narrowest, kMostNeighbours);
  const auto starves_the_card = [&] {
    return has_loop && elements_of(nest) / static_cast<double>(width) < kFewestBusyThreads;
  };
  while (width > 1 && (!provably_multiple(extent_of(loops.back()), width) ||
                       statements * width > kMostStatements || starves_the_card()))
    width /= 2;
  return width > 1 ? Factors{{id_of(loops.back()), width}} : Factors();
}

CoarsenedNest coarsen(const LoopNest& nest, const Factors& factors) {
  if (factors.empty()) return {{nest}, nest.computed};
  LoopNest frame = nest;
  Index firsts;
  Extents counts;
  std::map<int, size_t> places;
  for (Index* loops : {&frame.kept, &frame.row}) {
    for (Dim& variable : *loops) {
      if (!factors.contains(id_of(variable))) continue;
      places[id_of(variable)] = counts.size();
      counts.push_back(factors.at(id_of(variable)));
      variable = Dim::variable(id_of(variable), floor_div(extent_of(variable), counts.back()));
      firsts.push_back(variable * counts.back());
    }
    std::erase(*loops, Dim(0));
  }

  CoarsenedNest coarsened;
  std::map<Fingerprint, int> ids;
  for_each_point(whole(counts), [&](const Point& element) {
    std::map<int, int> renamed;
    const Substitution to_element([&](const Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind != Atom::Kind::Variable) return std::nullopt;
      if (const auto place = places.find(leaf.id); place != places.end())
        return firsts[place->second] + element[place->second];
      if (!renamed.contains(leaf.id)) return std::nullopt;
      return Dim::variable(renamed.at(leaf.id), leaf.a);
    });
    // A computed variable depends only on earlier ones. Copies with the same formula share it.
    for (const auto& [id, formula] : nest.computed) {
      constexpr int kFirstFreeId = 1 << 20;
      const Expr own = Rewriter(to_element)(formula);
      const int next = kFirstFreeId + static_cast<int>(ids.size());
      renamed[id] = ids.try_emplace(own->fingerprint, next).first->second;
      coarsened.computed[renamed[id]] = own;
    }
    LoopNest bare = nest;
    bare.computed.clear();
    LoopNest& own = coarsened.elements.emplace_back(bare.rewritten(to_element));
    own.kept = frame.kept;
    own.row = frame.row;
    own.row_is_innermost = nest.row_is_innermost;
  });
  return coarsened;
}

int64_t statements_of(const CoarsenedNest& coarsened) {
  std::vector<Expr> roots;
  for (const LoopNest& element : coarsened.elements)
    roots.insert(roots.end(), {element.value, element.stores});
  int64_t count = 0;
  walk(roots, coarsened.computed, [&](const Expr& x) {
    count += x->op != Op::Constant;
    return true;
  });
  return count;
}

}  // namespace

CoarsenedNest CoarsenedNest::of(const LoopNest& nest, DType output) {
  const Factors neighbours = vector_factors(nest, output);
  CoarsenedNest best = coarsen(nest, neighbours);
  // Elements that are neighbours along a row share one total, so they must be of one row.
  if ((!nest.row.empty() && (nest.row_is_innermost || !nest.reduces)) ||
      elements_of(nest) < 2 * kFewestBusyThreads)
    return best;

  Factors whole_axes;
  int64_t taken = 1;
  for (size_t i = nest.kept.size(); i-- > 0;) {
    const Dim& variable = nest.kept[i];
    const int64_t length = extent_of(variable).value().value_or(kMostElements + 1);
    const bool is_innermost = i + 1 == nest.kept.size();
    if (taken * length > kMostElements || (!is_innermost && length > kLongestSharedAxis)) continue;
    // Each element of a reduction needs a total in shared memory too.
    if (nest.reduces && (is_innermost || taken * length > kMostStackedTotals)) continue;
    Factors factors = whole_axes;
    factors[id_of(variable)] = length;
    CoarsenedNest trial = coarsen(nest, factors);
    if (!is_innermost && statements_of(trial) <= kFewStatements) {
      factors.insert(neighbours.begin(), neighbours.end());
      trial = coarsen(nest, factors);
    }
    // Take the axis whole only if that saves a quarter of each element's work, or if these are the
    // factors of `neighbours` anyway.
    const int64_t statements = statements_of(trial);
    const bool pays = 4 * statements * std::ssize(best.elements) <=
                      3 * statements_of(best) * std::ssize(trial.elements);
    if (statements > kMostSharedStatements || (!pays && factors != neighbours)) continue;
    best = std::move(trial);
    whole_axes[id_of(variable)] = length;
    taken *= length;
  }
  return best;
}

}  // namespace keel::core::cuda
