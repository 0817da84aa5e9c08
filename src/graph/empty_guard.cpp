#include "graph/empty_guard.h"

#include <algorithm>

#include "graph/dim_bounds.h"
#include "graph/elementwise.h"
#include "graph/primitives/map.h"
#include "graph/primitives/opaque.h"

namespace keel::core {
namespace {

// The condition's only symbol, if the condition has one value when that is 0, and the other
// whenever it is positive.
std::optional<int> tested_symbol(const Expr& condition) {
  std::map<int, Dim> symbols;
  Rewriter(Substitution([&](const Atom& leaf) -> std::optional<Dim> {
    symbols.try_emplace(leaf.id, Dim::symbol(leaf.id, leaf.name, leaf.range));
    return std::nullopt;
  }))(condition);
  if (symbols.size() != 1) return std::nullopt;
  const auto& [id, symbol] = *symbols.begin();
  const Expr at_zero = Rewriter(Substitution::of_symbols({{id, 0}}))(condition);
  const Expr above_zero = Rewriter(Substitution::of_symbols({{id, symbol + 1}}))(condition);
  const bool decides = at_zero.number() && above_zero.number() && at_zero != above_zero;
  return decides && provably_nonnegative(symbol) ? std::optional(id) : std::nullopt;
}

// The symbol at zero, and with it every count that it bounds.
Substitution with_zero(int symbol, const Graph& graph) {
  std::map<int, Dim> zeros{{symbol, 0}};
  for (int id = symbol + 1; id < std::ssize(graph.symbols); ++id)
    if (const auto& most = graph.symbols[id].most;
        most && Substitution::of_symbols(zeros)(*most).is(0))
      zeros[id] = 0;
  return Substitution::of_symbols(std::move(zeros));
}

// Whether running a node whose result is not wanted is quick, and can give no Fault.
bool is_harmless(const Graph& graph, const Node& node, Substitution& emptied) {
  const Dim elements = product(emptied(node.type.shape));
  if (elements.is(0)) return true;
  // A formula such as 100.0 / count may make it huge.
  const auto has_formula = [&](int id) { return static_cast<bool>(graph.symbols[id].formula); };
  if (std::ranges::any_of(symbols_in(elements), has_formula)) return false;
  if (const auto* map = node.as<Map>()) return !map->can_fault();
  return node.role() != Role::Matrix && node.role() != Role::Sampling && !node.as<Recurrence>();
}

// One side of the branch: what follows pause `begin`, up to pause `end`.
struct Side {
  size_t begin = 0;
  size_t end = 0;
  const Values& results;

  bool fits(const Graph& graph, Substitution& emptied) const {
    for (size_t i = begin + 1; i <= end; ++i)
      for (const Requirement& requirement : graph.pauses[i].requirements.pending())
        if (!provably_nonnegative(emptied(requirement.nonnegative))) return false;
    return true;
  }

  bool can_always_run(const Graph& graph, Substitution& emptied) const {
    // A size with no bound may come from an empty reduction's identity, such as infinity.
    for (size_t i = begin + 1; i < end; ++i)
      if (const Pause& pause = graph.pauses[i];
          !pause.only_measures() || !graph.symbols[pause.measures->first_symbol].most)
        return false;
    for (ValueId value = graph.pauses[begin].position; value < graph.pauses[end].position; ++value)
      if (!is_harmless(graph, graph[value], emptied)) return false;
    return fits(graph, emptied);
  }
};

}  // namespace

std::optional<Values> remove_empty_guard(Builder& builder, const BuiltBranch& branch) {
  const Graph& graph = builder.graph();
  const std::optional<int> symbol = tested_symbol(branch.condition);
  if (!symbol) return std::nullopt;
  Substitution emptied = with_zero(*symbol, graph);
  const bool is_true_if_empty = Rewriter(emptied)(branch.condition).is(1);
  const Side yes{branch.test, branch.leave, branch.yes};
  const Side no{branch.leave, branch.join, branch.no};
  const Side& empty = is_true_if_empty ? yes : no;
  const Side& full = is_true_if_empty ? no : yes;
  if (empty.end != empty.begin + 1 || !empty.fits(graph, emptied) ||
      !full.can_always_run(graph, emptied))
    return std::nullopt;

  // Each result is either empty on both sides, or of one shape and ready without the empty side.
  std::vector<bool> needs_choice;
  for (size_t i = 0; i < full.results.size(); ++i) {
    const Value usual = full.results[i];
    const Value instead = empty.results[i];
    const Shape shape = emptied(usual.shape());
    if (usual.dtype() != instead.dtype() || shape != emptied(instead.shape())) return std::nullopt;
    needs_choice.push_back(!product(shape).is(0));
    const bool is_ready = instead.constant() || instead.id() < graph.pauses[branch.test].position;
    if (needs_choice.back() && (!is_ready || usual.shape() != instead.shape())) return std::nullopt;
  }

  builder.pause(empty.end).requirements = {};
  for (const size_t pause : {branch.join, branch.leave, branch.test}) builder.remove_pause(pause);
  const Expr is_empty = is_true_if_empty ? branch.condition : ~branch.condition;
  Values results = full.results;
  for (size_t i = 0; i < results.size(); ++i)
    if (needs_choice[i])
      results[i] = map(
          [&](const Expr& instead, const Expr& usual) { return select(is_empty, instead, usual); },
          empty.results[i], results[i]);
  return results;
}

}  // namespace keel::core
