#pragma once

#include "graph/primitive.h"
#include "graph/primitives/interpolation.h"

namespace keel::core {

// Interpolates along some axes. Samples beyond an edge repeat it, or are left out.
struct Resize final : Primitive {
  struct Axis {
    size_t axis = 0;
    Dim size;
    // The float32 position in the input, in this axis's variable; monotonic. For the nearest
    // filter it is already rounded.
    Expr position;
    // To antialias, distances are multiplied by this, at most 1, and more taps are needed.
    Expr squeeze;
    Dim taps;
  };

  std::vector<Axis> axes;
  Filter filter;
  bool exclude_outside;

  Resize(std::vector<Axis> along, Filter how, bool exclude)
      : axes(std::move(along)), filter(how), exclude_outside(exclude) {}
  KEEL_PRIMITIVE(Resize, Sampling);
  bool depends_on_symbols() const override;

 private:
  // The value at `at`, whose first `done` resized axes already index the input.
  Expr interpolate(Scope& scope, const Index& at, size_t done) const;
};

}  // namespace keel::core
