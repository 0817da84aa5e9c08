#pragma once

#include "graph/primitive.h"

namespace keel::core {

// Reads its first input where the others say: all of ONNX's gathers. The index tensors are
// broadcast to the output's shape as a Map's inputs are. A negative index counts from the end.
struct Gather final : Primitive {
  // Where one axis of the data gets its index.
  struct Pick {
    bool from_input = false;  // Otherwise from an axis of the output.
    size_t which = 0;
  };

  Shape shape;
  std::vector<Pick> picks;

  Gather(Shape to, std::vector<Pick> from) : shape(std::move(to)), picks(std::move(from)) {}
  KEEL_PRIMITIVE(Gather, Sampling);
};

}  // namespace keel::core
