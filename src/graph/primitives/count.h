#pragma once

#include "graph/primitive.h"

namespace keel::core {

// Gives a symbol the value of an int64 element, without the host's seeing it. It takes that
// element, and the result of the Count before it if there is one.
//
// Its result is a status and then `sizes`, for later kernels to read. The status is 0 if all is
// well. If the count breaks a requirement the status is 1 more than the count, and if an earlier
// count has broken one it is -1. In both cases every size is 0.
struct Count final : Primitive {
  static constexpr int64_t kStatus = 0;
  static constexpr int64_t kFirstSize = 1;

  int symbol;
  Dim capacity = Dim::kMaxExtent;  // A greater element, as in a warm-up on garbage, is cut to this.
  Shape sizes;                     // The count itself, and then sizes that follow from it.
  Requirements requirements;       // A broken one is also a Fault.

  explicit Count(int id) : symbol(id), sizes{Dim::symbol(id, format("count{}", id))} {}
  KEEL_PRIMITIVE(Count, Sampling);
  bool depends_on_symbols() const override { return true; }
};

}  // namespace keel::core
