#include "backend/cpu/nest/counted_loops.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/nest/splitting.h"

namespace keel::core::cpu {
namespace {

constexpr int64_t kShortestLoop = 64;

bool has_symbols(const LoopNest& nest) {
  bool found = nest.address.has_symbols() || std::ranges::any_of(nest.row, &Dim::has_symbols);
  nest.for_each_node([&](const Expr& x) {
    found = found || x->dim.has_symbols() || std::ranges::any_of(x->variables, &Dim::has_symbols);
  });
  return found;
}

}  // namespace

std::optional<CountedNest> CountedNest::of(const Step& step, const Bindings& bindings) {
  if (step.count_symbols.empty()) return std::nullopt;
  std::map<int, Dim> known;
  for (int id = 0; id < std::ssize(bindings.symbols); ++id)
    if (std::ranges::count(step.count_symbols, id) == 0) known[id] = bindings.symbols[id];
  LoopNest nest = step.nest.rewritten(Substitution::of_symbols(std::move(known)));
  nest.merge_loops();

  CountedNest counted;
  std::map<int, Dim> longer;
  for (const Dim& variable : nest.kept) {
    if (!variable.has_symbols()) continue;
    const Dim& length = extent_of(variable);
    const auto room = std::bit_ceil<uint64_t>(std::max(bindings(length), kShortestLoop));
    longer[id_of(variable)] = Dim::variable(id_of(variable), static_cast<int64_t>(room));
    counted.loops.push_back({longer[id_of(variable)], length});
  }
  nest = nest.rewritten(Substitution::of_variables(std::move(longer)));
  if (has_symbols(nest)) return std::nullopt;
  counted.parts = split_loops(nest, {.cuts_borders = false}).parts;
  for (const LoopNest& part : counted.parts)
    for (const CountedLoop& loop : counted.loops)
      if (std::ranges::count(part.kept, loop.variable) == 0) return std::nullopt;
  return counted;
}

}  // namespace keel::core::cpu
