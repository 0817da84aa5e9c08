#pragma once

#include "graph/primitives/epilogue.h"
#include "graph/primitives/window.h"

namespace keel::core {

// x [N, C, ...] with weights [K, C / groups, ...] gives [N, K, ...].
struct Conv final : Primitive {
  Windows windows;
  int64_t groups;
  Epilogue epilogue;
  // For two spatial axes and no residual: max pooling by 2 x 2, between the sums and the epilogue.
  bool is_pooled = false;

  Conv(Windows over, int64_t group_count, Epilogue then)
      : windows(std::move(over)), groups(group_count), epilogue(std::move(then)) {}
  KEEL_PRIMITIVE(Conv, Matrix);
  bool depends_on_symbols() const override { return has_symbols(windows); }

  // The sums that a box of the output is made from.
  Box sums_of(Box out) const;

  // Each channel is filtered on its own, once.
  bool is_depthwise(const Shape& weights) const {
    return groups > 1 && weights[0].is(groups) && weights[1].is(1);
  }
};

}  // namespace keel::core
