#include "passes/decomposed_bias.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/view.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr size_t kKeyAxis = 3;

// Element `at` of `table`, in the scores' axis variables. Only `at[axis]` depends on the key, and
// it depends on nothing else.
struct BiasTerm {
  Value table;
  Index at;
  size_t axis = 0;
};

// Only products count as terms: a mask is too far from the scores in size to be summed with them.
bool collect_terms(Value x, const Index& at, std::vector<BiasTerm>& terms, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth > kDeepest) return false;
  if (const auto* view = x.as<View>())
    return view->conditions.empty() &&
           collect_terms(x.input(0), Substitution::of_axes(at)(view->source), terms, depth + 1);
  if (const auto* map = x.as<Map>())
    return map->formula == operand(0, x.dtype()) + operand(1, x.dtype()) &&
           std::ranges::all_of(inputs_of(x), [&](Value part) {
             return collect_terms(part, broadcast_index(at, part.shape()), terms, depth + 1);
           });
  const auto is_by_key = [](const Dim& index) { return varies_along(index, kKeyAxis); };
  if (!x.as<MatMul>() || std::ranges::count_if(at, is_by_key) != 1) return false;
  const auto axis = static_cast<size_t>(std::ranges::find_if(at, is_by_key) - at.begin());
  for (size_t other = 0; other < kKeyAxis; ++other)
    if (varies_along(at[axis], other)) return false;
  terms.push_back({x, at, axis});
  return x.shape()[axis].value().has_value();
}

// A one-hot vector's zeros would make it NaN. Its stand-in has no weight either, and fits float16.
Value without_minus_infinity(Value table) {
  return map([](const Expr& x) { return select(equal(x, -HUGE_VAL), number(-0x1p15, x->type), x); },
             table);
}

}  // namespace

Values with_bias_in_heads(const Values& operands, float scale) {
  // Tensor cores take a head 16 elements at a time.
  constexpr int64_t kWidthMultiple = 16;
  constexpr int64_t kMostAddedWidth = 192;
  constexpr int64_t kLeastKeysPerColumn = 4;
  if (operands.size() < 4) return {};
  const Value q = operands[0];
  const Value k = operands[1];
  const Shape scores{q.size(0), q.size(1), q.size(2), k.size(2)};
  std::vector<BiasTerm> terms;
  if (!collect_terms(operands[3], broadcast_index(axis_variables(scores), operands[3].shape()),
                     terms))
    return {};
  int64_t added = 0;
  for (const BiasTerm& term : terms) added += term.table.shape()[term.axis].constant();
  if (added > kMostAddedWidth || added * kLeastKeysPerColumn > k.size(2).value().value_or(0) ||
      !q.size(3).value())
    return {};

  Values queries{map([&](const Expr& x) { return x * scale; }, q)};
  Values keys{k};
  for (const BiasTerm& term : terms) {
    const Dim width = term.table.shape()[term.axis];
    queries.push_back(without_minus_infinity(
        view(term.table, {q.size(0), q.size(1), q.size(2), width}, [&](const Index& at) {
          Index from = term.at;
          from[term.axis] = at[3];
          return from;
        })));
    const Value one_hot =
        generate(k.builder(), {k.dtype(), {k.size(2), width}}, [&](const Index& at) {
          const Dim chosen = Substitution::of_axes({0, 0, 0, at[0]})(term.at[term.axis]);
          return nonnegative(chosen - at[1]) & nonnegative(at[1] - chosen);
        });
    keys.push_back(broadcast_to(one_hot, {k.size(0), k.size(1), k.size(2), width}));
  }
  const int64_t width = round_up(q.size(3).constant() + added, kWidthMultiple);
  return {pad_to(concat(queries, 3), 3, width), pad_to(concat(keys, 3), 3, width), operands[2]};
}

}  // namespace keel::core
