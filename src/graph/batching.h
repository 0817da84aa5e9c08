// Turns what has been built for one example into the same for several, as JAX's vmap does.
//
// A *stacked* value has the examples end to end along its first axis, and a stacked scalar is a
// vector. A network that was exported with a batch of 1 thus becomes just what it would have been
// with a larger batch, whatever constants its reshapes have.
#pragma once

#include "graph/builder.h"

namespace keel::core {

// Of one example. Throws `invalid_model` unless the first axis can be divided by `count`.
Shape unstacked_shape(Value stacked, int64_t count);

// `results` were built from `arguments`, with no pause. Gives them stacked, for `count` examples
// whose arguments are `stacked`. No example's results depend on another's arguments.
Values batched(const Values& results, const Values& arguments, const Values& stacked,
               int64_t count);

}  // namespace keel::core
