#pragma once

#include "backend/cpu/nest/code.h"
#include "graph/expr.h"

namespace keel::core::cpu {

// Applies any formula of operand 0 to rows of float32 in place, while they are still in the cache.
class Activation {
 public:
  // Rows are `pitch` elements apart, and usually have `columns` elements.
  Activation(const Expr& formula, int64_t pitch, int64_t columns, const Kernels& kernels);

  bool fits_on_stack() const;
  int64_t pitch() const { return pitch_; }
  void apply(float* first, int64_t rows, int64_t columns) const;

 private:
  const Kernels& kernels_;
  int64_t pitch_;
  Code code_;
};

}  // namespace keel::core::cpu
