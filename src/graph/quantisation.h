// The one form in which a formula narrows a real number to eight bits.
#pragma once

#include "graph/expr.h"

namespace keel::core {

// The largest value of I8, U8 or F8.
double largest_of(DType eight_bit);

// What to store as `eight_bit` to get the value nearest to `steps`, a float32: ties go to even, and
// what is out of range saturates. For F8 that is `steps` itself, since storing does all this.
Expr quantised(const Expr& steps, DType eight_bit);
// The `steps` from which `quantised` made an integer, or null if `x` has another form. A kernel may
// do the rest in one instruction.
Expr steps_of(const Expr& x);

}  // namespace keel::core
