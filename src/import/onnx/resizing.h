// Lowers a model at other sizes than it was exported at. The exporter wrote those into the targets
// of Reshape and Resize, so a rehearsal at the model's own sizes shows what each target meant.
#pragma once

#include <map>

#include "import/onnx/operator.h"

namespace keel::core::onnx {

class Resizing {
 public:
  // The walk calls these before and after it lowers each operation.
  void adapt(const Operation& operation, Items& inputs);
  void note(const Operation& operation, const Items& inputs, const Items& outputs);
  void end_rehearsal() { is_rehearsing_ = false; }

 private:
  struct Usual {
    Extents from;
    Extents to;
    Extents target;  // As it is written.
  };

  Shape reshaped(const Usual& usual, const Shape& from);

  bool is_rehearsing_ = true;
  std::map<const Operation*, Usual> usual_;
  // The axes that have been joined, to tell an image's two sides when they are split again.
  std::map<Extents, Shape> joined_;
};

}  // namespace keel::core::onnx
