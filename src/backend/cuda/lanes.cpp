#include "backend/cuda/lanes.h"

#include <algorithm>

#include "backend/cuda/formula_writer.h"
#include "passes/passes.h"

namespace keel::core::cuda {
namespace {

constexpr int64_t kWidestAccess = 16;
constexpr int64_t kMostNeighbours = 8;
constexpr int64_t kMostLanes = 32;
// In a thread: of neighbours, of a short axis, and of both.
constexpr int64_t kMostStatements = 1600;
constexpr int64_t kMostSharedStatements = 5000;
constexpr int64_t kFewStatements = 100;
// Enough threads to keep any card from idling.
constexpr double kBusyCard = 1 << 14;

// How many neighbouring values of a variable one thread takes, by its id.
using Cuts = std::map<int, int64_t>;

double elements_of(const LoopNest& nest) {
  return typical(product(extents_of(nest.kept)) * product(extents_of(nest.row)));
}

Cuts cut_neighbours(const LoopNest& nest, DType output) {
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
  int64_t lanes = std::min(kWidestAccess / narrowest, kMostNeighbours);
  const auto idles = [&] {
    return has_loop && elements_of(nest) / static_cast<double>(lanes) < kBusyCard;
  };
  while (lanes > 1 && (!provably_multiple(extent_of(loops.back()), lanes) ||
                       statements * lanes > kMostStatements || idles()))
    lanes /= 2;
  return lanes > 1 ? Cuts{{id_of(loops.back()), lanes}} : Cuts();
}

Lanes split(const LoopNest& nest, const Cuts& cuts) {
  if (cuts.empty()) return {{nest}, nest.computed};
  LoopNest frame = nest;
  Index firsts;
  Extents counts;
  std::map<int, size_t> places;
  for (Index* loops : {&frame.kept, &frame.row}) {
    for (Dim& variable : *loops) {
      if (!cuts.contains(id_of(variable))) continue;
      places[id_of(variable)] = counts.size();
      counts.push_back(cuts.at(id_of(variable)));
      variable = Dim::variable(id_of(variable), floor_div(extent_of(variable), counts.back()));
      firsts.push_back(variable * counts.back());
    }
    std::erase(*loops, Dim(0));
  }

  Lanes lanes;
  std::map<Fingerprint, int> ids;
  for_each_point(whole(counts), [&](const Point& lane) {
    std::map<int, int> renamed;
    const Substitution to_lane([&](const Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind != Atom::Kind::Variable) return std::nullopt;
      if (const auto place = places.find(leaf.id); place != places.end())
        return firsts[place->second] + lane[place->second];
      if (!renamed.contains(leaf.id)) return std::nullopt;
      return Dim::variable(renamed.at(leaf.id), leaf.a);
    });
    // A computed variable depends only on earlier ones. Lanes with the same formula share it.
    for (const auto& [id, formula] : nest.computed) {
      constexpr int kFirstFreeId = 1 << 20;
      const Expr own = Rewriter(to_lane)(formula);
      const int next = kFirstFreeId + static_cast<int>(ids.size());
      renamed[id] = ids.try_emplace(own->fingerprint, next).first->second;
      lanes.computed[renamed[id]] = own;
    }
    LoopNest bare = nest;
    bare.computed.clear();
    LoopNest& own = lanes.nests.emplace_back(bare.rewritten(to_lane));
    own.kept = frame.kept;
    own.row = frame.row;
    own.row_is_innermost = nest.row_is_innermost;
  });
  return lanes;
}

int64_t statements_of(const Lanes& lanes) {
  std::vector<Expr> roots;
  for (const LoopNest& lane : lanes.nests) roots.insert(roots.end(), {lane.value, lane.stores});
  int64_t count = 0;
  walk(roots, lanes.computed, [&](const Expr& x) {
    count += x->op != Op::Constant;
    return true;
  });
  return count;
}

}  // namespace

Lanes Lanes::of(const LoopNest& nest, DType output) {
  const Cuts neighbours = cut_neighbours(nest, output);
  Lanes best = split(nest, neighbours);
  if (!nest.row.empty() || elements_of(nest) < 2 * kBusyCard) return best;

  Cuts wholes;
  int64_t taken = 1;
  for (size_t i = nest.kept.size(); i-- > 0;) {
    const Dim& variable = nest.kept[i];
    const int64_t length = extent_of(variable).value().value_or(kMostLanes + 1);
    const bool is_innermost = i + 1 == nest.kept.size();
    if (taken * length > kMostLanes || (!is_innermost && length > kLongestSharedAxis)) continue;
    Cuts cuts = wholes;
    cuts[id_of(variable)] = length;
    Lanes trial = split(nest, cuts);
    if (!is_innermost && statements_of(trial) <= kFewStatements) {
      cuts.insert(neighbours.begin(), neighbours.end());
      trial = split(nest, cuts);
    }
    // It must save a quarter of each element's work, or be the same cut.
    const int64_t statements = statements_of(trial);
    const bool pays = 4 * statements * std::ssize(best.nests) <=
                      3 * statements_of(best) * std::ssize(trial.nests);
    if (statements > kMostSharedStatements || (!pays && cuts != neighbours)) continue;
    best = std::move(trial);
    wholes[id_of(variable)] = length;
    taken *= length;
  }
  return best;
}

}  // namespace keel::core::cuda
