// Sizes and decisions that depend on the data. Each adds a Pause, so they are for what cannot be
// had otherwise. What is built inside a branch or a loop's body must not be used outside it.
#pragma once

#include <functional>
#include <optional>

#include "graph/builder.h"

namespace keel::core {

// The elements of an integer or bool value of a fixed shape, as sizes. With `most`, the caller
// knows each to be in [0, most], which lets a plan give a bound, and a single one stay on the
// device.
Shape measure(Value integers, const std::optional<Dim>& most = std::nullopt);

// The results of `yes` or of `no`, which must agree in number, type and rank. Conditions are bool
// expressions of symbols.
Values branch(Builder& builder, const Expr& condition, const std::function<Values()>& yes,
              const std::function<Values()>& no);

struct Iteration {
  Expr goes_on;
  Values carried;  // To the next iteration. Sizes may change, but not types or ranks.
  Values scanned;  // Stacked along a new first axis.
};

// Runs `body` at most `trips` times, if `starts` and for as long as it goes on. Returns the last
// carried values and then the scanned ones. `body` may be called again, until its shapes settle.
Values loop(Builder& builder, const Expr& starts, const std::optional<Dim>& trips,
            const Values& initial,
            const std::function<Iteration(const Dim& index, const Values& carried)>& body);

}  // namespace keel::core
