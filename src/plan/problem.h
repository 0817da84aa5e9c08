// A matrix step as a whole, smaller problem in plain numbers, for kernels that know nothing of
// windows or symbols.
#pragma once

#include <optional>
#include <vector>

#include "plan/step.h"

namespace keel::core {

// The part of an operand that the step uses, with its own first element as the origin.
struct OperandLayout {
  Extents shape;
  Extents strides;     // In elements. For a panelled axis, from one run to the next.
  int64_t offset = 0;  // From the start of the buffer.

  bool operator==(const OperandLayout&) const = default;
};

struct Problem {
  DType dtype = DType::F32;  // Of the output. A quantised layer's inputs differ.
  std::vector<OperandLayout> in;
  OperandLayout out;
  // Of a Conv, for each spatial axis: the padding that this part of the input needs.
  Extents before;
  Extents after;
};

// Empty if the step needs its loop nest: nothing of an input is read, or the window has only some
// of the channels of a Conv or the columns of a MatMul.
std::optional<Problem> localise(const Step& step, const Bindings& bindings);

}  // namespace keel::core
