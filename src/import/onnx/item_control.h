// The branches and loops of graph/control.h, for items.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

struct Case {
  Expr condition;  // A bool expression of symbols.
  std::function<Items()> results;
  bool may_be_unsupported = false;  // Then that too only fails a run that takes it.
};

// The results of the one case whose condition holds. If the data decide which, a case that does not
// fit its inputs only fails a run that takes it. If shapes do, and the cases cannot stand side by
// side, the walk ends to ask for those.
Items choose(Walk& walk, std::vector<Case> cases);

// With that option in place of each Choice that is decided as `choice` is.
Items with_option(const Items& items, const Choice& choice, size_t option);

// The results of `function` for `inputs`, with the chosen option in place of each Choice.
Items for_chosen(Walk& walk, const Items& inputs,
                 const std::function<Items(const Items&)>& function);

// The items as tensors. A run in which a Choice does not have its greatest rank fails.
Values with_fixed_ranks(Walk& walk, std::span<const Item> items);

struct ItemIteration {
  Expr goes_on;
  Items carried;  // In any form.
  Values scanned;
};

inline Expr is_entered(const Expr& starts, const std::optional<Dim>& trips) {
  return trips ? starts & (index_value(*trips) > 0) : starts;
}

// As `loop`.
Items iterate(Walk& walk, const Expr& starts, const std::optional<Dim>& trips, const Items& initial,
              const std::function<ItemIteration(const Dim& index, const Items& carried)>& body);

// Whether it says that a node does not fit its inputs.
inline bool is_misfit(const Error& error) {
  return error.code() == Code::InvalidModel || error.code() == Code::InvalidInput;
}
// Gives `error`'s message to each run in which the condition holds.
void fail_if(Builder& builder, const Expr& condition, const Error& error);

}  // namespace keel::core::onnx
