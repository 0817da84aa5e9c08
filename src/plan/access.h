#pragma once

#include <cstddef>
#include <optional>

#include "passes/program.h"

namespace keel::core {

// How a step reaches one operand: a window of a tensor, somewhere in a buffer.
struct Access {
  bool is_weight = false;
  size_t buffer = 0;  // Among the weights, or among the program's buffers.
  TensorType type;    // Of the whole tensor.
  Index origin;       // The window: what is there to read, or what is to be written.
  Shape extent;
  Shape strides;
  Dim offset;  // Of the window's first element.
  std::optional<Panels> panels;
  // Only a loop nest's inputs have these two.
  Axes wrapped;  // Along these axes the window may start below 0, where -1 is the last index.
  bool is_on_host = false;  // Then it is the whole tensor, outside the arena.

  // Whether `at` is inside the window.
  Expr holds(const Index& at) const;
  // From the start of the buffer, in elements. `at` is in the whole tensor's coordinates.
  Dim address(const Index& at) const;
  // The element at `at`, for a kernel that has this operand as its input `slot`.
  Expr load(size_t slot, const Index& at, const Expr& valid) const;
  // The same memory, with a smaller window.
  Access narrowed(const Box& box) const;
  Box window(const Bindings& bindings) const;
  // Not for panelled weights.
  TensorView view(std::byte* buffer_start, const Bindings& bindings) const;
};

}  // namespace keel::core
