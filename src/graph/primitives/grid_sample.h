// Sampling at positions that the data give.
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

// Pools bilinear samples of x [N, C, H, W] into [R, C, P, Q]. Region r is in image images[r], and
// its bin (p, q) has a sample at each of rows[r, p, :] and columns[r, q, :], which are in pixels. A
// sample beyond the outer pixels' centres is zero. With a fifth input, a bin is the sum of its
// samples over divisors[r]; without, the largest of their weighted corners, as in ONNX's RoiAlign.
struct RegionSample final : Primitive {
  KEEL_PRIMITIVE(RegionSample, Sampling);
};

}  // namespace keel::core
