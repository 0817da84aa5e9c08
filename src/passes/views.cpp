#include "passes/views.h"

#include <algorithm>

#include "graph/dim_bounds.h"

namespace keel::core {
namespace {

constexpr int kLargestIndex = 128;

// Takes the nodes of `x`, written out as a tree, from the allowance.
bool fits(const Dim& x, int& allowance) {
  for (const Term& term : x.terms())
    for (const AtomPtr& atom : term.factors) {
      if (--allowance < 0) return false;
      if (!atom->has_variables || atom->is_leaf()) continue;
      if (!fits(atom->a, allowance) || !fits(atom->b, allowance)) return false;
    }
  return true;
}

}  // namespace

Value merge_views(const View& outer, Value x) {
  const auto* inner = x.as<View>();
  if (!inner) return {};
  Substitution through = Substitution::of_axes(outer.source);
  View both(outer.shape, through(inner->source), outer.conditions);
  for (const Dim& condition : through(inner->conditions))
    if (!provably_nonnegative(condition)) both.conditions.push_back(condition);
  int allowance = kLargestIndex;
  for (const Index* indices : {&both.source, &both.conditions})
    for (const Dim& index : *indices)
      if (!fits(index, allowance)) return {};
  const Value source = x.input(0);
  if (both.conditions.empty() && both.shape == source.shape() &&
      both.source == axis_variables(both.shape))
    return source;
  x.builder().absorb_origins(x);
  return x.builder().add(both, {source});
}

std::optional<Index> inverse_of(const View& view, const Shape& input) {
  if (std::optional<Index> at = view.inverse(input)) return at;
  if (!view.conditions.empty() || product(view.shape) != product(input)) return std::nullopt;
  const Index from = axis_variables(input);
  Index at(view.shape.size());
  for (size_t axis = 0; axis < at.size(); ++axis) {
    Dim length = 1;
    for (size_t i = 0; i < input.size(); ++i) {
      if (!varies_along(view.source[i], axis)) continue;
      at[axis] = at[axis] * input[i] + from[i];
      length = length * input[i];
    }
    if (length != view.shape[axis]) return std::nullopt;
  }
  return Substitution::of_axes(at)(view.source) == from ? std::optional(at) : std::nullopt;
}

std::pair<Value, View> behind_views(Value x) {
  View all(x.shape(), axis_variables(x.shape()));
  for (; x.as<View>() && x.as<View>()->conditions.empty(); x = x.input(0))
    all.source = Substitution::of_axes(all.source)(x.as<View>()->source);
  return {x, all};
}

std::optional<size_t> axis_kept_whole(const View& view, const Shape& input, size_t axis) {
  const Atom* variable = view.source[axis].atom();
  if (!variable || variable->kind != Atom::Kind::Variable) return std::nullopt;
  const size_t kept = axis_of(*variable);
  const auto uses_it = [&](const Dim& x) { return varies_along(x, kept); };
  if (view.shape[kept] != input[axis] || std::ranges::count_if(view.source, uses_it) > 1 ||
      std::ranges::any_of(view.conditions, uses_it))
    return std::nullopt;
  return kept;
}

Value with_axis_resized(View view, Value x, size_t axis, size_t kept) {
  view.shape[kept] = x.shape()[axis];
  view.source[axis] = axis_variable(kept, view.shape[kept]);
  return x.builder().add(view, {x});
}

}  // namespace keel::core
