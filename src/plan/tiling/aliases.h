// Values that lie in another's buffer: a Concat's inputs, and Views that are read in place.
#pragma once

#include <optional>

#include "passes/program.h"

namespace keel::core::tiling {

// Where the elements of `value` are, given where those of its buffer's `root` are. Empty if strides
// cannot say. The addresses may hold symbols beyond those that `bindings` has.
std::optional<Affine> locate(const Program& program, const Bindings& bindings, ValueId value,
                             ValueId root, const Affine& of_root);
// The value, or the one that it is an alias of, that has the axes of its buffer.
ValueId stored_under(const Program& program, ValueId value);

}  // namespace keel::core::tiling
