// Turns the dynamic sizes of an example into counts that come from the data.
#pragma once

#include <functional>

#include "unit/cases.h"

namespace keel::core::test {

// Its inputs keep their shapes, which are now the capacities. After them comes an int64 scalar for
// each symbol, and only that many elements of the axis are used.
Example with_counts(const Example& example);

// The inputs of an example, and of its counted form, with each dynamic size replaced by `count_of`
// it. What the counted form must not use is NaN.
struct CountedInputs {
  CountedInputs(const Example& example, const std::function<int64_t(int64_t)>& count_of);

  std::vector<Tensor> cropped;
  std::vector<Tensor> counted;
};

// Examples in which counts reach every kind of kernel, along every axis.
const std::vector<Case>& counted_cases();

}  // namespace keel::core::test
