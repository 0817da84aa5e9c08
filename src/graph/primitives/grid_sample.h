#pragma once

#include "graph/primitive.h"
#include "graph/primitives/interpolation.h"

namespace keel::core {

// Samples x [N, C, D1..Dr] at the positions in grid [N, O1..Or, r]. A position lists the last axis
// first, and -1 and 1 are the edges.
struct GridSample final : Primitive {
  enum class Outside : uint8_t { Zeros, Border, Reflection };

  Filter filter;
  Outside outside;
  bool align_corners;  // The edges are the centres of the outer samples, not their far sides.

  GridSample(Filter how, Outside beyond, bool corners)
      : filter(how), outside(beyond), align_corners(corners) {}
  KEEL_PRIMITIVE(GridSample, Sampling);

 private:
  // These are formulas, which the reference kernel evaluates, so that both round alike.
  Expr position(const Expr& coordinate, const Dim& extent) const;
  // Where the sample at the whole number `index` is found; outside the axis if it is a zero.
  Expr resolve(const Expr& index, const Dim& extent) const;
  Expr interpolate(Scope& scope, const Index& at, const Index& from, const Expr& valid) const;
};

}  // namespace keel::core
