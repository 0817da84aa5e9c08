// ONNX's lists of tensors, as plain tensors.
#pragma once

#include "graph/builder.h"

namespace keel::core::onnx {

// Either its `elements` one by one, or, where its length may be open, one `stack` of them.
struct Sequence {
  DType dtype = DType::F32;
  Values elements;
  Value stack;  // [length, ...], with each element padded to the largest.
  // For each axis of a stack's elements, their sizes as int64 [length]. Null if all are as large.
  Values sizes;

  static Sequence of_stack(Value stack) {
    return {stack.dtype(), {}, stack, Values(stack.rank() - 1)};
  }

  Dim length() const { return stack ? stack.size(0) : std::ssize(elements); }
  // Without padding, which is measured. Only a stack takes an index that is not a number.
  Value at(const Dim& index) const;
  // Of a stack, as int64 [length].
  Value sizes_along(size_t axis) const;

  // These two throw `unsupported` if they must stack elements of different ranks. No elements make
  // no stack.
  Sequence stacked() const;
  // With `count` elements from `start` replaced by `others`. The caller sees that they exist.
  Sequence spliced(const Dim& start, const Dim& count, const Values& others) const;
};

// Throws `unsupported` unless tensors of these ranks can be in one stack.
void expect_stackable(size_t rank, size_t other_rank);

}  // namespace keel::core::onnx
