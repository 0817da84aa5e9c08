#pragma once

#include "graph/primitive.h"

namespace keel::core {

// A formula of its inputs' elements and of the output's index. Inputs are broadcast along their
// missing axes and those whose size is the number 1.
struct Map final : Primitive {
  TensorType result;
  Expr formula;

  Map(TensorType type, Expr expr) : result(std::move(type)), formula(std::move(expr)) {}
  KEEL_PRIMITIVE(Map, Elementwise);
  // Whether some elements would fail the run, as a divisor of zero does.
  bool can_fault() const;
  // Whether the formula uses neither its index nor a size, so that it means the same in any shape.
  bool reads_only_operands() const;
  bool depends_on_symbols() const override { return formula->has_symbols; }
};

}  // namespace keel::core
