#pragma once

#include "graph/primitive.h"

namespace keel::core {

// Reshape, transpose, slice, broadcast, tile and pad: a map from the output's index to the input's.
// Whoever makes one sees to it that the index is in range wherever the conditions hold.
struct View final : Primitive {
  Shape shape;
  Index source;                 // For each input axis, in the output's axis variables.
  std::vector<Dim> conditions;  // The element is zero unless all are nonnegative.

  View(Shape to, Index from, std::vector<Dim> where = {})
      : shape(std::move(to)), source(std::move(from)), conditions(std::move(where)) {}
  KEEL_PRIMITIVE(View, Movement);
  bool depends_on_symbols() const override;

  // Whether it keeps the elements of an input of this shape in row-major order.
  bool is_reshape_of(const Shape& input) const;
  // Whether it only repeats such an input along its axes of size 1.
  bool is_broadcast_of(const Shape& input) const;
  // The index at which each element of such an input ends up, in the input's axis variables. Empty
  // unless it only reorders and splits axes.
  std::optional<Index> inverse(const Shape& input) const;
};

// Inputs end to end along an axis.
struct Concat final : Primitive {
  size_t axis;

  explicit Concat(size_t along) : axis(along) {}
  KEEL_PRIMITIVE(Concat, Movement);
};

Shape row_major_strides(const Shape& shape);

}  // namespace keel::core
