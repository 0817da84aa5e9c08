#include "passes/view_axes.h"

#include <algorithm>

namespace keel::core {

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
