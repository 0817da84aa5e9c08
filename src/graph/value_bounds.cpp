#include "graph/value_bounds.h"

#include "graph/dim_bounds.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/map.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"

namespace keel::core {
namespace {

// Whether the type has every whole number up to `most`. Sizes are taken to fit int32.
bool counts_exactly(DType dtype, const Dim& most) {
  constexpr int64_t kLargestWholeFloat = 1 << 24;
  if (dtype == DType::I32 || dtype == DType::I64 || dtype == DType::F64) return true;
  return range_of(most).high <= (dtype == DType::F32 ? kLargestWholeFloat : 1);
}

bool only_converts(Value value) {
  const auto* map = value.as<Map>();
  return map && value.node().inputs.size() == 1 &&
         map->formula == cast(operand(0, value.input(0).dtype()), value.dtype());
}

}  // namespace

std::optional<Dim> upper_bound_of(Value value) {
  Values chain;
  for (; value.dtype() != DType::Bool; value = value.input(0)) {
    const auto* reduce = value.as<Reduce>();
    const bool sums = reduce && reduce->combine == Op::Add && !reduce->mean;
    if (!sums && !value.as<View>() && !value.as<Gather>() && !only_converts(value))
      return std::nullopt;
    chain.push_back(value);
  }
  Dim most = 1;
  for (; !chain.empty(); chain.pop_back()) {
    const Value step = chain.back();
    if (const auto* reduce = step.as<Reduce>())
      for (const size_t axis : reduce->axes) most = most * step.input(0).shape()[axis];
    if (!counts_exactly(step.dtype(), most)) return std::nullopt;
  }
  return most;
}

}  // namespace keel::core
